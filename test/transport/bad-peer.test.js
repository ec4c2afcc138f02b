// A peer that breaks the protocol after a good handshake.
import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { DOORBELL } from "../../dist/transport/fabrics/fabric.js";
import { assertSameBytes, coded, gate, KIB, MIB, regionFor } from "./support/pair.js";
import { connectRawPair, frameBytes, messageFrame } from "./support/raw-peer.js";

describe("control frames that break the protocol", () => {
  const hold = (id, ...sections) => messageFrame(id, { name: "hold", sections });
  const key = { id: 9, byteLength: 1, writable: false };
  const breaches = {
    "an unknown kind": [{ kind: "greeting" }],
    "bytes that are not JSON": [Buffer.from("{")],
    "a frame past the size limit": [Buffer.alloc(4 * MIB + 1, " ")],
    "a set-up step": [{ kind: "step", name: "proof" }],
    "an ack of nothing": [{ kind: "ack", id: 1 }],
    "a reply to nothing": [messageFrame(1, { type: "reply", replyTo: 1 })],
    "inline sections that do not add up": [hold(1, { route: "inline", length: 1 })],
    "a message past the agreed limit": [hold(1, { route: "data", length: 128 * MIB + 1 })],
    "more messages than the window": Array.from({ length: 257 }, (_, index) => hold(index + 1)),
    "more bytes than the window": [1, 2].map((id) => hold(id, { route: "data", length: 33 * MIB })),
    "one grant twice": [1, 2].map(() => ({ kind: "grant", key })),
  };
  for (const [what, frames] of Object.entries(breaches)) {
    it(`ends the connection at ${what}`, async (t) => {
      const { raw, assertEndsWith } = await connectRawPair(t, "tcp");
      raw.send(...frames);
      await assertEndsWith("ERR_PROTOCOL");
    });
  }

  it("ends the connection at a bad notice that waits behind a pulled section", async (t) => {
    const region = regionFor(t, 1);
    const { raw, assertEndsWith } = await connectRawPair(t, "shm");
    const { key } = raw.fabric.expose(region, false);
    raw.fabric.ring(0, DOORBELL.notice);
    await raw.roundTrip();
    raw.send(
      { kind: "grant", key },
      hold(1, { route: "pulled", length: 1, grant: key.id, offset: 0 }),
      messageFrame(2, { type: "notice", meta: {} }),
    );
    await assertEndsWith("ERR_PROTOCOL");
  });

  it("takes no reply to a call that has not been acknowledged", async (t) => {
    const { raw, server, assertEndsWith } = await connectRawPair(t, "tcp");
    const calling = assert.rejects(server.call("any"), coded("ERR_PROTOCOL"));
    const { id } = await raw.waitFor(({ type }) => type === "call");
    raw.send(messageFrame(1, { type: "reply", replyTo: id }));
    await calling;
    await assertEndsWith("ERR_PROTOCOL");
  });

  it("refuses a section without a checksum, or pulled from beyond its grant", async (t) => {
    const { raw } = await connectRawPair(t, "shm");
    const { key } = raw.fabric.expose(regionFor(t, 4 * KIB), false);
    raw.control.write([frameBytes(hold(1, { route: "inline", length: 1 }), Buffer.of(7))]);
    raw.send(
      { kind: "grant", key },
      hold(2, { route: "pulled", length: 4 * KIB, grant: key.id, offset: 1 }),
      hold(3, { route: "pulled", length: 1, grant: key.id + 1, offset: 0 }),
    );
    await raw.waitFor(({ id }) => id === 3);
    const codes = raw.frames.map(({ error }) => error.code);
    assert.deepEqual(codes, ["ERR_CHECKSUM", "ERR_OUT_OF_RANGE", "ERR_REGION_REVOKED"]);
  });

  it("fails a transfer to a grant that arrives together with the peer's farewell", async (t) => {
    const { raw, server } = await connectRawPair(t, "tcp");
    const { opened, open } = gate();
    server.handle("use", ({ meta }) => open(server.read(new Uint8Array(1), meta, { timeoutMs: 10_000 })));
    const use = messageFrame(1, { name: "use", meta: { connection: raw.names.own, id: key.id } });
    raw.send({ kind: "grant", key }, use, { kind: "close" });
    await assert.rejects(opened, coded("ERR_CONNECTION_LOST"));
  });
});

describe("a peer that skips its own checks on TCP", () => {
  /** Posts one piece straight to the fabric, and resolves with the owner's verdict. */
  function post({ fabric }, operation, id, remoteOffset, bytes) {
    const pieces = [{ localOffset: 0, remoteOffset, byteLength: bytes.length }];
    const local = { bytes: (at, length) => bytes.subarray(at, at + length) };
    return new Promise((done) => fabric.post(0, { operation, local, remote: { key: { id } }, pieces, done }));
  }

  it("reaches only the memory that it was granted", async (t) => {
    const { raw, server } = await connectRawPair(t, "tcp");
    const regions = [1, 2, 3].map(() => regionFor(t, 64));
    for (const region of regions) region.view(Uint8Array).fill(1);
    const accesses = ["read", "readwrite", "readwrite"];
    const grants = regions.map((region, index) => server.grant(region, { access: accesses[index] }));
    const [readable, writable, revoked] = grants.map(({ descriptor }) => descriptor.id);
    grants[2].revoke();

    const bytes = Buffer.alloc(8, 2);
    const outside = [
      [writable, 57],
      [writable, 2 ** 32],
      [writable, 2 ** 53 - 1],
      [revoked, 0],
      [0, 0],
      [revoked + 1, 0],
    ];
    for (const [id, offset] of outside) {
      assert.ok(await post(raw, "write", id, offset, bytes), `write to ${id} at ${offset}`);
      assert.ok(await post(raw, "read", id, offset, bytes), `read of ${id} at ${offset}`);
    }
    assert.ok(await post(raw, "write", readable, 0, bytes));
    assertSameBytes(bytes, Buffer.alloc(8, 2));
    for (const region of regions) assertSameBytes(region.view(Uint8Array), Buffer.alloc(64, 1));

    assert.equal(await post(raw, "write", writable, 56, bytes), undefined);
    assertSameBytes(regions[1].view(Uint8Array, 56), bytes);
  });

  // The words are: kind, grant, offset (two), length, value.
  const breaches = {
    "an unknown kind": [9, 0, 0, 0, 0, 0],
    "an oversized piece": [1, 1, 0, 0, 2 ** 31, 0],
    "data that nobody asked for": [3, 0, 0, 0, 8, 0],
    "the end of a batch that nobody began": [5, 0, 0, 0, 0, 0],
  };
  for (const [what, words] of Object.entries(breaches)) {
    it(`loses its connection for ${what}`, async (t) => {
      const { raw, assertEndsWith } = await connectRawPair(t, "tcp");
      raw.fabricSocket.write([new Uint8Array(Uint32Array.from(words).buffer)]);
      await assertEndsWith("ERR_PROTOCOL");
    });
  }
});

describe("a peer that says why it leaves", () => {
  const codes = {
    ERR_RDMA_LINK: "ERR_RDMA_LINK",
    ERR_REGION_REVOKED: "ERR_REGION_REVOKED",
    ERR_SYSTEM: "ERR_CONNECTION_LOST",
  };
  for (const [theirs, ours] of Object.entries(codes)) {
    it(`fails calls with ${ours} after its ${theirs}`, async (t) => {
      const { raw, server } = await connectRawPair(t, "tcp");
      const calling = server.call("any");
      raw.send({ kind: "close", error: { code: theirs, problem: "Its reason", remedy: "None." } });
      await assert.rejects(calling, coded(ours, /Its reason/));
    });
  }
});
