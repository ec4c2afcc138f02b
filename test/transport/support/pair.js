// Both ends of a connection in one process, and what tests commonly check them with.
import assert from "node:assert/strict";
import { allocate, dial, listen } from "../../../dist/transport/index.js";
import { PATIENCE_MS, until } from "../../support/process.js";

export const KIB = 1024;
export const MIB = 1024 * KIB;
export const GIB = 1024 * MIB;

/** For assert.throws and assert.rejects. */
export const coded = (code, message) => ({ name: "RowlaneError", code, ...(message && { message }) });

export const bytesOf = (view) => Buffer.from(view.buffer, view.byteOffset, view.byteLength);

/** Unlike deepEqual, it does not print megabytes on failure. */
export function assertSameBytes(actual, expected, what = "the bytes") {
  assert.equal(actual.byteLength, expected.byteLength, `${what}: length`);
  assert.ok(bytesOf(actual).equals(bytesOf(expected)), `${what}: contents differ`);
}

/** A region that is released when `t` ends. */
export function regionFor(t, byteLength) {
  const region = allocate(byteLength);
  t.after(() => region.release());
  return region;
}

/** A listener that closes when `t` ends. `peers` collects its ends of the connections. */
export async function startListener(t, { host = "127.0.0.1", onConnection, ...options } = {}) {
  const peers = [];
  const listener = await listen(`${host}:0`, {
    timeoutMs: PATIENCE_MS,
    handshakeTimeoutMs: PATIENCE_MS,
    ...options,
    onConnection(peer) {
      peers.push(peer);
      return onConnection?.(peer);
    },
  });
  t.after(() => listener.close());
  return { listener, address: listener.address, peers };
}

export async function dialFor(t, address, options) {
  const peer = await dial(address, { timeoutMs: PATIENCE_MS, ...options });
  t.after(() => peer.close());
  return peer;
}

/** `via` turns the listener's address into the one to dial. */
export async function connectPair(t, { host, via, server: listenOptions, client: dialOptions } = {}) {
  const { listener, address, peers } = await startListener(t, { host, ...listenOptions });
  const client = await dialFor(t, via ? await via(address) : address, dialOptions);
  const server = await until(() => peers[0], "the listener's end of the connection");
  return { client, server, listener };
}

/** Returns once `to` has taken in everything that `from` sent before, and has answered it. */
export async function flush(from, to) {
  to.handle("flush", () => {});
  await from.call("flush");
}

/** Grants a region, and makes sure that the other end has heard of it, as sending the descriptor would. */
export async function share(owner, user, region, access) {
  const grant = owner.grant(region, { access });
  await flush(owner, user);
  return { grant, remote: JSON.parse(JSON.stringify(grant.descriptor)) };
}

/** A promise with its `resolve`, to hold a handler back. */
export function gate() {
  let open;
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  return { opened, open };
}

/** Resolves with the argument of a peer's "close" event. */
export const closing = (peer) => new Promise((resolve) => peer.once("close", resolve));
