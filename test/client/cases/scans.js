import assert from "node:assert/strict";
import { assertSameBits, countingRows, floats, keyRange, rowsByKey } from "../../support/tables.js";

const DIM = 256;

/** Of several scan batches, whatever the scale. */
async function filledTable(client, scaled) {
  const count = 2200 + scaled(6000);
  const table = await client.createTable("items", { dim: DIM, optimizer: { type: "adagrad" } });
  await table.put(keyRange(count), countingRows(count, DIM));
  return { table, count };
}

function assertOriginalRows(rows, count) {
  assert.equal(rows.size, count);
  for (const [key, row] of rows) assertSameBits(row, countingRows(1, DIM, Number(key)), `key ${key}`);
}

/** Runs `change` once the scan's first batch has come. */
async function* interrupted(batches, change) {
  let isFirst = true;
  for await (const batch of batches) {
    if (isFirst) await change();
    isFirst = false;
    yield batch;
  }
}

export const scanCases = {
  async "a scan shows every row once, as it was when the scan began"({ client, scaled }) {
    const { table, count } = await filledTable(client, scaled);
    const half = Math.floor(count / 2);
    const batches = interrupted(table.scan(), async () => {
      await table.delete(keyRange(half, half));
      await table.update(keyRange(half), new Float32Array(half * DIM).fill(1), { learningRate: 100 });
      await table.put(keyRange(count, count), new Float32Array(count * DIM));
    });
    assertOriginalRows(await rowsByKey(batches, DIM), count);
  },

  async "a scan outlives the drop of its table"({ client, scaled }) {
    const { table, count } = await filledTable(client, scaled);
    const batches = interrupted(table.scan(), () => client.dropTable("items"));
    assertOriginalRows(await rowsByKey(batches, DIM), count);
  },

  async "gets are answered between a scan's batches"({ client, scaled }) {
    const { table, count } = await filledTable(client, scaled);
    let batches = 0;
    for await (const _batch of table.scan()) {
      batches++;
      assertSameBits((await table.get([count - 1])).values, countingRows(1, DIM, count - 1));
    }
    assert.ok(batches > 2);
  },

  async "leaving a scan early ends it on the shards"({ client }) {
    const table = await client.createTable("items", { dim: 1 });
    await table.put([1], floats(1));
    // More than a client may have open at once.
    for (let scan = 0; scan < 66; scan++) {
      const batches = table.scan();
      assert.deepEqual((await batches.next()).value.keys, BigUint64Array.of(1n));
      await batches.return();
    }
  },
};
