// A client that completes the handshake, and then sends whatever a test tells it to.

import assert from "node:assert/strict";
import { crc32 } from "node:zlib";
import { parseAddress } from "../../../dist/base/address.js";
import { DOORBELL } from "../../../dist/transport/fabrics/fabric.js";
import { greetServer } from "../../../dist/transport/handshake/greeting.js";
import { joinAsClient } from "../../../dist/transport/handshake/joins.js";
import { negotiate } from "../../../dist/transport/handshake/negotiate.js";
import { Scope } from "../../../dist/transport/handshake/scope.js";
import { Steps } from "../../../dist/transport/handshake/steps.js";
import { expectFrame, MAX_JSON_BYTES } from "../../../dist/transport/messages/frames.js";
import { resolveSettings } from "../../../dist/transport/settings.js";
import { connectSocket } from "../../../dist/transport/sockets/connect.js";
import { until } from "../../support/process.js";
import { closing, dialFor, gate, MIB, startListener } from "./pair.js";
import { assertReturnsTo, heldResources } from "./resources.js";

export const FRAME_HEADER_BYTES = 16;

/** A control frame with good checksums around any JSON value, or around the bytes of a Buffer. */
export function frameBytes(value, inline = Buffer.alloc(0)) {
  const json = Buffer.isBuffer(value) ? value : Buffer.from(JSON.stringify(value));
  const header = Buffer.alloc(FRAME_HEADER_BYTES);
  header.writeUInt32LE(json.length, 0);
  header.writeUInt32LE(inline.length, 4);
  header.writeUInt32LE(crc32(json), 8);
  header.writeUInt32LE(crc32(header.subarray(0, 12)), 12);
  return Buffer.concat([header, json, inline]);
}

/**
 * Gives the connection's parts, with `frames` (all that has arrived) and `fabricSocket`: the Stream
 * of the TCP fabric, or the descriptor of shared memory's Unix socket as `fabricSocket.fd`.
 */
export async function connectRaw(t, address, transport, slots) {
  const scope = new Scope();
  t.after(() => scope.close());
  const { keep } = scope;
  const { signal } = new AbortController();
  const settings = resolveSettings({ transport: [transport] });
  const socket = await connectSocket(parseAddress(address), signal);
  const control = keep(socket.stream);
  const greeting = await greetServer(socket, settings, keep);
  const steps = new Steps(control, "client");
  let fabricSocket;
  async function join(kind) {
    const stream = await joinAsClient(steps, socket.remote, signal, keep)(kind);
    const takeFd = stream.takeFd.bind(stream);
    stream.takeFd = () => {
      stream.fd = takeFd();
      return stream.fd;
    };
    fabricSocket = stream;
    return stream;
  }
  const parts = await negotiate({ socket, greeting, settings, steps, join, slots, admit() {}, keep });
  /** Resolves once the listener has taken every doorbell rung so far. */
  const roundTrip = () =>
    new Promise((onDoorbell) => {
      parts.fabric.listen({ onDoorbell, onFailure() {} });
      parts.fabric.ring(0, DOORBELL.ping);
    });

  const frames = [];
  const collect = () =>
    expectFrame(control, MAX_JSON_BYTES, (frame) => {
      frames.push(frame);
      collect();
    });
  collect();
  return {
    ...parts,
    fabricSocket,
    frames,
    roundTrip,
    /** In one write, so that they are read together. */
    send: (...values) => control.write(values.map((value) => frameBytes(value))),
    waitFor: (wanted) => until(() => frames.find(wanted), `a frame with ${wanted}`),
    close: () => scope.close(),
  };
}

/** A raw client of a listener in this process, whose handler for "hold" never finishes. */
export async function connectRawPair(t, transport) {
  const { address, peers } = await startListener(t, { maxMessageBytes: 128 * MIB });
  const before = heldResources();
  const raw = await connectRaw(t, address, transport);
  const server = await until(() => peers[0], "the connection");
  server.handle("hold", () => gate().opened);
  const closed = closing(server);
  /** Also checks that nothing is left of the connection, and that the listener serves others. */
  async function assertEndsWith(code) {
    assert.equal((await closed)?.code, code);
    raw.close();
    await assertReturnsTo(before);
    await (await dialFor(t, address, { transport })).ping();
  }
  return { raw, server, assertEndsWith };
}

export const messageFrame = (id, fields) => ({ kind: "message", id, type: "send", sections: [], ...fields });
