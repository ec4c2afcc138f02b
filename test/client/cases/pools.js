import assert from "node:assert/strict";
import { seededRandom } from "../../support/random.js";
import { assertClose, assertSameBits, floats, keyRange, readVectors } from "../../support/tables.js";

export const poolCases = {
  async "pool agrees with PyTorch's embedding_bag"({ client }) {
    const { dim, keys, start, pools } = readVectors("training");
    const table = await client.createTable("items", { dim });
    await table.put(keys.map(BigInt), Float32Array.from(start));
    for (const { mode, keys: members, offsets, weights, result } of pools) {
      const options = { mode, weights: weights && Float32Array.from(weights) };
      const { values } = await table.pool(members.map(BigInt), Uint32Array.from(offsets), options);
      assertClose(values, result, 1e-5);
    }
  },

  async "a missing key adds its init or zeros to a bag, and counts towards the mean"({ client }) {
    const table = await client.createTable("items", { dim: 1, init: { type: "uniform", low: 2, high: 2 } });
    await table.put([1], floats(10));
    const pool = async (options) => (await table.pool([1, 7], Uint32Array.of(0, 0, 2, 2), options)).values;
    assert.deepEqual(await pool(), floats(0, 12, 0));
    assert.deepEqual(await pool({ mode: "mean" }), floats(0, 6, 0));
    assert.deepEqual(await pool({ mode: "mean", missing: "zeros" }), floats(0, 5, 0));
  },

  async "bags may be longer than a chunk, and more than an answer holds"({ client, scaled }) {
    const [dim, rows] = [96, 50];
    const random = seededRandom("bags");
    const table = await client.createTable("items", { dim });
    // Small whole numbers add exactly in any order.
    const cell = (key, column) => (key + column) % 7;
    const stored = Float32Array.from({ length: rows * dim }, (_, at) => cell(Math.floor(at / dim), at % dim));
    await table.put(keyRange(rows), stored);
    const sizes = [...Array.from({ length: scaled(4000) }, () => random.int(0, 3)), scaled(60_000), 1];
    const [keys, weights, offsets] = [[], [], [0]];
    const expected = new Float32Array(sizes.length * dim);
    for (const [bag, size] of sizes.entries()) {
      for (let member = 0; member < size; member++) {
        const [key, weight] = [random.int(0, rows - 1), random.int(-2, 2)];
        keys.push(key);
        weights.push(weight);
        for (let column = 0; column < dim; column++)
          expected[bag * dim + column] += weight * cell(key, column);
      }
      offsets.push(keys.length);
    }
    const { values } = await table.pool(keys, Uint32Array.from(offsets), {
      weights: Float32Array.from(weights),
    });
    assertSameBits(values, expected);
  },

  async "updatePooled gives each key its share of its bags' gradients, as one step"({ client }) {
    const [keys, offsets, gradients] = [
      [1, 2, 2, 3],
      Uint32Array.of(0, 2, 2, 4),
      floats(2, 4, 99, 99, 8, -16),
    ];
    const shares = [
      [{}, floats(2, 4, 10, -12, 8, -16)],
      [{ mode: "mean" }, floats(1, 2, 5, -6, 4, -8)],
      [{ weights: floats(1, 2, 0.5, 0) }, floats(2, 4, 8, 0, 0, 0)],
    ];
    for (const type of ["sgd", "adamw"]) {
      for (const [index, [options, byKey]] of shares.entries()) {
        const settings = { dim: 2, optimizer: { type } };
        const pooled = await client.createTable(`pooled-${type}${index}`, settings);
        const plain = await client.createTable(`plain-${type}${index}`, settings);
        await pooled.updatePooled(keys, offsets, gradients, { ...options, learningRate: 0.25 });
        await plain.update([1, 2, 3], byKey, { learningRate: 0.25 });
        assert.deepEqual(await pooled.get([1, 2, 3]), await plain.get([1, 2, 3]));
      }
    }
  },
};
