import assert from "node:assert/strict";
import { hashKey } from "../../../dist/index.js";
import {
  assertSameBits,
  countingRows,
  floats,
  keyRange,
  readVectors,
  rowsByKey,
} from "../../support/tables.js";

export const rowCases = {
  async "get returns what put stored, in the order asked, with found flags"({ client }) {
    const table = await client.createTable("items", { dim: 2 });
    await table.put([10, 20, 30], floats(1, 2, 3, 4, 5, 6));
    assert.deepEqual(await table.get([30, 99, 10, 30]), {
      values: floats(5, 6, 0, 0, 1, 2, 5, 6),
      found: Uint8Array.of(1, 0, 1, 1),
    });
    await table.put([20], floats(7, 8));
    assert.deepEqual(await table.get([20]), { values: floats(7, 8), found: Uint8Array.of(1) });
  },

  async "all 64 bits of a key count, in every kind of list"({ client }) {
    const table = await client.createTable("items", { dim: 1 });
    const unsigned = [0n, 2n ** 64n - 1n, 2n ** 53n + 1n, 2n ** 63n, 2n ** 53n, 2n ** 32n, 2n ** 56n];
    const rows = countingRows(unsigned.length, 1, 1);
    await table.put([0, -1, ...unsigned.slice(2)], rows);
    const signed = unsigned.map((key) => BigInt.asIntN(64, key));
    for (const keys of [unsigned, signed, BigUint64Array.from(unsigned), BigInt64Array.from(signed)]) {
      assertSameBits((await table.get(keys)).values, rows);
      for (let index = 0; index < keys.length; index++)
        assert.equal((await table.get(keys.slice(index, index + 1))).values[0], rows[index]);
    }
    assert.deepEqual(new Set((await rowsByKey(table.scan(), 1)).keys()), new Set(unsigned));
  },

  async "a number is the same key as its bigint, in lists short and long"({ client }) {
    const table = await client.createTable("items", { dim: 1 });
    const magnitudes = [1, 2 ** 31, 2 ** 32 - 1, 2 ** 32, 2 ** 32 + 1, Number.MAX_SAFE_INTEGER];
    const numbers = [-0, ...magnitudes.flatMap((key) => [key, -key])];
    const rows = countingRows(numbers.length, 1, 1);
    await table.put(numbers, rows);
    assertSameBits((await table.get(numbers.map(BigInt))).values, rows);
    assertSameBits((await table.get(numbers.slice(0, 5))).values, rows.subarray(0, 5));
  },

  async "put keeps every bit of a float"({ client }) {
    const table = await client.createTable("items", { dim: 3 });
    const bits = Uint32Array.of(0x80000000, 1, 0x7f800000, 0xff800000, 0x7fc01234, 0x7fa00001);
    await table.put([1, 2], new Float32Array(bits.buffer));
    assert.deepEqual(new Uint32Array((await table.get([1, 2])).values.buffer), bits);
  },

  async "empty batches do nothing"({ client }) {
    const table = await client.createTable("items", { dim: 4 });
    await table.put([], floats());
    await table.update(keyRange(0), floats());
    await table.updatePooled([], Uint32Array.of(0, 0), floats(1, 2, 3, 4));
    await table.delete([]);
    assert.deepEqual(await table.get([]), { values: floats(), found: Uint8Array.of() });
    assert.deepEqual(await table.pool([], Uint32Array.of(0)), { values: floats() });
    assert.equal((await table.stats()).rows, 0);
    assert.equal((await rowsByKey(table.scan(), 4)).size, 0);
  },

  async "of a repeated key's rows the last wins, even chunks apart"({ client }) {
    const dim = 1024;
    const table = await client.createTable("items", { dim });
    const keys = [...keyRange(200), ...keyRange(200)];
    await table.put(keys, countingRows(400, dim));
    assertSameBits((await table.get(keyRange(200))).values, countingRows(200, dim, 200));
    assert.equal((await table.stats()).rows, 200);
  },

  async "dims from 1 to 16,384 can be written, updated, read and pooled"({ client, scaled }) {
    for (const dim of [1, 3, 7, 9, 4096, 16_384]) {
      const count = 3 + scaled(120);
      const table = await client.createTable(`dim${dim}`, { dim, optimizer: { learningRate: 1 } });
      const rows = countingRows(count, dim);
      await table.put(keyRange(count), rows);
      await table.update(keyRange(count), new Float32Array(rows.length).fill(-1));
      const expected = rows.map((value) => value + 1);
      assertSameBits((await table.get(keyRange(count))).values, expected, `dim ${dim}`);
      const offsets = Uint32Array.from({ length: count + 1 }, (_, bag) => bag);
      assertSameBits((await table.pool(keyRange(count), offsets)).values, expected, `dim ${dim}, pooled`);
    }
  },

  async "one call takes a million keys"({ client, scaled }) {
    const count = scaled(1_000_000);
    const table = await client.createTable("items", { dim: 2, optimizer: { learningRate: 1 } });
    const [keys, rows] = [keyRange(count), countingRows(count, 2)];
    await table.put(keys, rows);
    assertSameBits((await table.get(keys)).values, rows);
    await table.update(keys, rows);
    const { values, found } = await table.get(keys);
    assertSameBits(values, new Float32Array(rows.length));
    assert.equal(found.indexOf(0), -1);
    assert.equal((await table.stats()).rows, count);
    await table.delete(keys);
    assert.equal((await table.stats()).rows, 0);
  },

  async "views into larger and shared buffers are respected"({ client }) {
    const table = await client.createTable("items", { dim: 2 });
    const keys = keyRange(30).subarray(5, 25);
    const shared = new Float32Array(new SharedArrayBuffer(4 * 50));
    shared.set(countingRows(25, 2));
    await table.put(keys, shared.subarray(3, 43));
    const buffer = new Float32Array(44).fill(-1);
    const into = buffer.subarray(1, 41);
    assert.equal((await table.get(keys, { into })).values, into);
    assert.deepEqual(buffer, floats(-1, ...shared.subarray(3, 43), -1, -1, -1));
  },

  async "results stay the caller's while later calls reuse the slots"({ client }) {
    const table = await client.createTable("items", { dim: 8 });
    await table.put(keyRange(200), countingRows(200, 8));
    const results = await Promise.all(
      Array.from({ length: 100 }, (_, call) => table.get(keyRange(2, 2 * call))),
    );
    for (const [call, { values }] of results.entries()) assertSameBits(values, countingRows(2, 8, 2 * call));
  },

  async "one client's calls take effect in the order they were made"({ client }) {
    const table = await client.createTable("items", { dim: 1 });
    const keys = keyRange(12);
    const rounds = Array.from({ length: 40 }, (_, round) =>
      Promise.all([table.put(keys, new Float32Array(12).fill(round)), table.get(keys)]),
    );
    for (const [round, [, { values }]] of (await Promise.all(rounds)).entries())
      assertSameBits(values, new Float32Array(12).fill(round));
  },

  async "delete removes rows, ignores absent and repeated keys, and its room is reused"({ client }) {
    const table = await client.createTable("items", { dim: 16 });
    await table.put(keyRange(100), countingRows(100, 16));
    const full = await table.stats();
    assert.ok(full.bytes >= 100 * (8 + 16 * 4));
    await table.delete([3, 3, 5, 1000]);
    assert.deepEqual((await table.get([2, 3, 4, 5])).found, Uint8Array.of(1, 0, 1, 0));
    assert.equal((await table.stats()).rows, 98);
    await table.put([3, 5], countingRows(2, 16));
    assert.deepEqual(await table.stats(), full);
  },

  async "a string table stores each key's XXH64"({ client }) {
    const { hashes } = readVectors("training").stringKeys;
    const words = Object.keys(hashes);
    const stored = BigUint64Array.from(Object.values(hashes), BigInt);
    const table = await client.createTable("words", { dim: 2, keyType: "string" });
    const rows = countingRows(words.length, 2);
    await table.put(words, rows);
    assert.deepEqual(BigUint64Array.from(words, hashKey), stored);
    assertSameBits((await table.get(words)).values, rows);
    assertSameBits((await table.get(stored)).values, rows);
    assert.deepEqual(new Set((await rowsByKey(table.scan(), 2)).keys()), new Set(stored));
    await table.delete(["the"]);
    assert.deepEqual((await table.get(["the", "The", ""])).found, Uint8Array.of(0, 0, 1));
  },
};
