// Seeded writes, reads and overlapping scans, held against a plain Map.
import assert from "node:assert/strict";
import { test } from "node:test";
import { open } from "../../dist/index.js";
import { seededRandom } from "../support/random.js";
import { assertSameBits, IS_SANITIZED, randomRows } from "../support/tables.js";

const { fround } = Math;
const EPS = fround(1e-10);
const MAX_OPEN_SCANS = 3;

/** An Adagrad table. Entries are replaced, never changed, so that a copy of the map is a snapshot. */
class Model {
  rows = new Map();

  constructor(dim) {
    this.dim = dim;
    this.zeros = new Float32Array(dim);
  }

  rowAt(rows, index) {
    return rows.subarray(index * this.dim, (index + 1) * this.dim);
  }

  put(keys, rows) {
    keys.forEach((key, index) => {
      this.rows.set(key, { values: this.rowAt(rows, index), sum: this.rows.get(key)?.sum ?? this.zeros });
    });
  }

  update(keys, rows, rate) {
    const gradients = new Map();
    keys.forEach((key, index) => {
      const row = this.rowAt(rows, index);
      gradients.set(key, gradients.get(key)?.map((value, at) => value + row[at]) ?? row);
    });
    for (const [key, gradient] of gradients) {
      const old = this.rows.get(key) ?? { values: this.zeros, sum: this.zeros };
      const sum = old.sum.map((value, at) => value + fround(gradient[at] * gradient[at]));
      const direction = gradient.map((value, at) => value / fround(fround(Math.sqrt(sum[at])) + EPS));
      this.rows.set(key, {
        values: old.values.map((value, at) => value - fround(rate * direction[at])),
        sum,
      });
    }
  }

  get(keys) {
    const values = new Float32Array(keys.length * this.dim);
    for (const [index, key] of keys.entries())
      values.set(this.rows.get(key)?.values ?? this.zeros, index * this.dim);
    return { values, found: Uint8Array.from(keys, (key) => this.rows.has(key)) };
  }
}

/** Checks the scan's next batch, and says whether there was one. */
async function advance(scan, model) {
  const { done, value } = await scan.batches.next();
  if (done) {
    assert.equal(scan.unseen.size, 0, "The scan left rows out");
    return false;
  }
  const expected = new Float32Array(value.values.length);
  value.keys.forEach((key, index) => {
    assert.ok(scan.unseen.has(key), `The scan gave key ${key}, twice or from another time`);
    expected.set(scan.unseen.get(key).values, index * model.dim);
    scan.unseen.delete(key);
  });
  assertSameBits(value.values, expected, "scan");
  return true;
}

async function exercise(table, random, { keyCount, maxBatch, steps }) {
  const model = new Model(table.dim);
  // Some keys are small, as the links between free rows are, and some differ only in their high bits.
  const universe = Array.from(
    { length: keyCount },
    (_, index) => BigInt(index) << random.pick([0n, 0n, 32n, 44n]),
  );
  const scans = new Set();
  const advanceOrDrop = async (scan) => (await advance(scan, model)) || scans.delete(scan);
  const actions = {
    async put(keys) {
      const rows = randomRows(random, keys.length, table.dim);
      model.put(keys, rows);
      await table.put(keys, rows);
    },
    async update(keys) {
      const [rows, learningRate] = [randomRows(random, keys.length, table.dim), fround(random.float())];
      model.update(keys, rows, learningRate);
      await table.update(keys, rows, { learningRate });
    },
    async delete(keys) {
      for (const key of keys) model.rows.delete(key);
      await table.delete(keys);
    },
    async get(keys) {
      const [actual, expected] = [await table.get(keys), model.get(keys)];
      assertSameBits(actual.found, expected.found, "found");
      assertSameBits(actual.values, expected.values, "get");
    },
    async scan() {
      const isNew = scans.size === 0 || (scans.size < MAX_OPEN_SCANS && random.int(0, 3) === 0);
      const scan = isNew ? { batches: table.scan(), unseen: new Map(model.rows) } : random.pick([...scans]);
      scans.add(scan);
      await advanceOrDrop(scan);
    },
  };
  for (let step = 0; step < steps; step++) {
    // Batches of every magnitude: small ones keep the index in the middle of a move for many steps.
    const keys = Array.from({ length: Math.floor(maxBatch ** random.float()) }, () => random.pick(universe));
    await actions[random.pick(["put", "update", "update", "delete", "get", "get", "scan"])](keys);
  }
  while (scans.size > 0) await advanceOrDrop([...scans][0]);
  await actions.get(universe);
  assert.equal((await table.stats()).rows, model.rows.size);
}

const SHAPES = [
  {
    name: "a few keys that keep coming and going",
    dim: 3,
    keyCount: 40,
    maxBatch: 30,
    steps: 500,
    rounds: 4,
  },
  {
    name: "an index that grows in small steps",
    dim: 1,
    keyCount: 6000,
    maxBatch: 40,
    steps: 2000,
    rounds: 2,
  },
  { name: "an index that grows in leaps", dim: 2, keyCount: 60_000, maxBatch: 8000, steps: 150, rounds: 1 },
  {
    name: "scans of many batches under writes",
    dim: 16_384,
    keyCount: 150,
    maxBatch: 20,
    steps: 200,
    rounds: 1,
  },
];

for (const { name, dim, rounds, ...shape } of SHAPES) {
  test(`a table behaves as a Map: ${name}`, async (t) => {
    const random = seededRandom(name);
    const client = await open();
    t.after(() => client.close());
    for (let round = 0; round < (IS_SANITIZED ? 1 : rounds); round++) {
      const table = await client.createTable(`round${round}`, { dim, optimizer: { type: "adagrad" } });
      await exercise(table, random, shape).catch((cause) => {
        throw new Error(`Seed ${JSON.stringify(random.seed)} failed`, { cause });
      });
    }
  });
}
