import assert from "node:assert/strict";
import { it } from "node:test";
import { seededRandom } from "../../support/random.js";
import { assertSameBytes, bytesOf, coded, flush, KIB, MIB, regionFor, share } from "../support/pair.js";

const VIEW_TYPES = [
  ...[Int8Array, Uint8Array, Uint8ClampedArray, Int16Array, Uint16Array, Int32Array, Uint32Array],
  ...[Float32Array, Float64Array, BigInt64Array, BigUint64Array, DataView],
];

/** Disjoint on both sides, in no order, and now and then neighbours or empty. */
function randomRanges(random, count, sizeBytes) {
  const cellBytes = Math.floor(sizeBytes / count);
  const cells = Array.from({ length: count }, (_, index) => index * cellBytes);
  const localCells = random.pick([cells, random.shuffle(cells)]);
  const order = random.shuffle([...cells.keys()]);
  return {
    localOffsets: order.map((index) => localCells[index]),
    remoteOffsets: order.map((index) => cells[index]),
    lengths: order.map(() => random.pick([0, cellBytes, cellBytes, random.int(1, cellBytes)])),
  };
}

function copyRanges(source, sourceOffsets, target, targetOffsets, lengths) {
  for (const [index, length] of lengths.entries()) {
    target.set(source.subarray(sourceOffsets[index], sourceOffsets[index] + length), targetOffsets[index]);
  }
}

export function transferCases({ connect, maxMessageBytes }) {
  const largeBytes = Math.min(maxMessageBytes, 24 * MIB);

  async function lease(t, byteLength) {
    const { client, server } = await connect(t);
    const region = regionFor(t, byteLength);
    const { grant, remote } = await share(server, client, region, "readwrite");
    return { client, server, region, grant, remote, target: region.view(Uint8Array) };
  }

  it("takes any typed array as the local side, and keeps inside it", async (t) => {
    const { client, remote, target } = await lease(t, 64);
    const random = seededRandom(2);
    const region = regionFor(t, 256);
    const buffers = [new ArrayBuffer(256), new SharedArrayBuffer(256), region.view(Uint8Array).buffer];
    for (const type of VIEW_TYPES) {
      for (const buffer of buffers) {
        const local = new type(buffer, 40, 64 / (type.BYTES_PER_ELEMENT ?? 1));
        const whole = new Uint8Array(buffer);
        whole.set(random.bytes(256));
        await client.write(local, remote);
        assertSameBytes(target, local, `written from ${type.name}`);

        target.set(random.bytes(64));
        const expected = whole.slice();
        expected.set(target, 40);
        await client.read(local, remote);
        assertSameBytes(whole, expected, `read into ${type.name}`);
      }
    }
  });

  for (const kind of ["a region", "the heap"]) {
    it(`moves a large transfer from and to ${kind}, and counts it`, async (t) => {
      const byteLength = largeBytes - 3;
      const { client, remote, target } = await lease(t, byteLength);
      const region = kind === "a region" ? regionFor(t, byteLength) : undefined;
      const bytes = region?.view(Uint8Array) ?? new Uint8Array(byteLength);
      const contents = seededRandom(3).bytes(byteLength);
      bytes.set(contents);
      await client.write(region ?? bytes, remote);
      assertSameBytes(target, contents);
      bytes.fill(0);
      await client.read(region ?? bytes, remote);
      assertSameBytes(bytes, contents);
      const { writtenBytes, readBytes } = client.stats();
      assert.deepEqual([writtenBytes, readBytes], [byteLength, byteLength]);
    });
  }

  it("moves random batches of ranges, and nothing between them", async (t) => {
    const sizeBytes = 256 * KIB;
    const { client, remote, target } = await lease(t, sizeBytes);
    const random = seededRandom(4);
    const inRegion = regionFor(t, sizeBytes).view(Uint8Array);
    for (const count of [1, 2, 7, 33, 200, 1500]) {
      for (const local of [inRegion, new Uint8Array(sizeBytes)]) {
        const what = `${count} ranges, seed ${random.seed}`;
        local.set(random.bytes(sizeBytes));
        const written = randomRanges(random, count, sizeBytes);
        const expected = target.slice();
        copyRanges(local, written.localOffsets, expected, written.remoteOffsets, written.lengths);
        await client.write(local, remote, written);
        assertSameBytes(target, expected, `write of ${what}`);

        const read = randomRanges(random, count, sizeBytes);
        expected.set(local);
        copyRanges(target, read.remoteOffsets, expected, read.localOffsets, read.lengths);
        await client.read(local, remote, read);
        assertSameBytes(local, expected, `read of ${what}`);
      }
    }
  });

  it("packs the side whose offsets are left out, and takes typed lists", async (t) => {
    const { client, remote, target } = await lease(t, 8);
    const lengths = Uint32Array.of(2, 1);
    await client.write(Uint8Array.of(1, 2, 3), remote, { remoteOffsets: BigUint64Array.of(6n, 1n), lengths });
    assert.deepEqual([...target], [0, 3, 0, 0, 0, 0, 1, 2]);
    const local = new Uint8Array(5);
    await client.read(local, remote, { localOffsets: [3, 0], lengths });
    assert.deepEqual([...local], [0, 0, 0, 0, 3]);
    await client.read(local, remote, { remoteOffsets: [3] });
    assert.deepEqual([...local], [0, 0, 0, 1, 2]);
  });

  it("succeeds with nothing to move", async (t) => {
    const { client, remote } = await lease(t, 8);
    await client.write(new Uint8Array(0), remote);
    await client.read(new Uint8Array(8), remote, { localOffsets: [], remoteOffsets: [], lengths: [] });
    await client.write(new Uint8Array(8), remote, { remoteOffsets: [8], lengths: [0] });
    assert.equal(client.stats().writtenBytes, 0);
  });

  it("checks every range before it moves any", async (t) => {
    const { client, remote, target } = await lease(t, 64);
    const local = new Uint8Array(32).fill(1);
    const refusals = [
      ["ERR_OUT_OF_RANGE", { remoteOffsets: [0, 57], lengths: [8, 8] }],
      ["ERR_OUT_OF_RANGE", { localOffsets: [0, 25], lengths: [8, 8] }],
      ["ERR_OUT_OF_RANGE", { localOffsets: [33] }],
      ...[-1, 0.5, Number.NaN, 2 ** 32, 2 ** 53, 2n ** 64n, "8", undefined].flatMap((bad) => [
        ["ERR_OUT_OF_RANGE", { remoteOffsets: [0, bad], lengths: [8, 8] }],
        ["ERR_OUT_OF_RANGE", { lengths: [8, bad] }],
      ]),
      ["ERR_INVALID_ARGUMENT", { remoteOffsets: [0], lengths: [8, 8] }],
      ["ERR_INVALID_ARGUMENT", { lengths: 8 }],
      ["ERR_INVALID_OPTION", { offsets: [0] }],
      ["ERR_ABORTED", { signal: AbortSignal.abort() }],
    ];
    for (const [code, options] of refusals) {
      await assert.rejects(client.write(local, remote, options), coded(code));
      await assert.rejects(client.read(local, remote, options), coded(code));
    }
    await assert.rejects(client.write([1, 2], remote), coded("ERR_INVALID_ARGUMENT"));
    await assert.rejects(client.write(local, remote, { notice: {} }), coded("ERR_INVALID_OPTION"));
    await client.ping();
    assertSameBytes(target, new Uint8Array(64));
    assertSameBytes(local, new Uint8Array(32).fill(1));
  });

  it("gives notice once every byte has landed, and only when asked", async (t) => {
    const { client, server, remote, target } = await lease(t, MIB);
    const random = seededRandom(5);
    const notices = [];
    let contents;
    server.on("notice", ({ tag }) => notices.push([tag, bytesOf(target).equals(contents)]));
    for (const notice of [0, undefined, "weights", 2 ** 40]) {
      contents = random.bytes(MIB);
      await client.write(contents, remote, { notice });
    }
    await assert.rejects(
      client.write(new Uint8Array(MIB + 1), remote, { notice: 1 }),
      coded("ERR_OUT_OF_RANGE"),
    );
    await flush(client, server);
    assert.deepEqual(notices, [
      [0, true],
      ["weights", true],
      [2 ** 40, true],
    ]);
  });

  it("queues more transfers and notices than any queue holds", async (t) => {
    const count = 1100;
    const { client, server, region, remote } = await lease(t, 4 * count);
    const landed = new Set();
    server.on("notice", ({ tag }) => landed.add(region.view(Uint32Array)[tag] === tag + 1 ? tag : "early"));
    const write = (_, index) =>
      client.write(Uint32Array.of(index + 1), remote, { remoteOffsets: [4 * index], notice: index });
    await Promise.all(Array.from({ length: count }, write));
    await flush(client, server);
    assert.deepEqual(landed, new Set(Array(count).keys()));
  });

  it("finishes a write whose local region is released meanwhile", async (t) => {
    const { client, remote, target } = await lease(t, largeBytes);
    const local = regionFor(t, largeBytes);
    const view = local.view(Uint8Array).fill(5);
    const writing = client.write(local, remote);
    local.release();
    await writing;
    assertSameBytes(target, Buffer.alloc(largeBytes, 5));
    assert.equal(view[0], 0);
    await assert.rejects(client.write(local, remote), coded("ERR_REGION_RELEASED"));
    await assert.rejects(client.read(view, remote), coded("ERR_REGION_RELEASED"));
  });

  it("keeps off the caller's array once an aborted read has settled", async (t) => {
    const { client, remote, target } = await lease(t, MIB);
    target.fill(1);
    const local = new Uint8Array(MIB);
    const controller = new AbortController();
    const reading = client.read(local, remote, { signal: controller.signal });
    controller.abort();
    await assert.rejects(reading, coded("ERR_ABORTED"));
    local.fill(2);
    const again = new Uint8Array(MIB);
    await client.read(again, remote);
    assertSameBytes(again, target);
    assertSameBytes(local, Buffer.alloc(MIB, 2));
  });

  it("fails the transfers in flight when the connection closes", async (t) => {
    const { client, server, remote } = await lease(t, MIB);
    // With no message left in flight, closing does not wait.
    await flush(client, server);
    const reading = assert.rejects(client.read(new Uint8Array(MIB), remote), coded("ERR_CLOSED"));
    await client.close();
    await reading;
    await assert.rejects(client.write(new Uint8Array(1), remote), coded("ERR_CLOSED"));
  });
}
