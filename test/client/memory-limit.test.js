import assert from "node:assert/strict";
import { test } from "node:test";
import { open } from "../../dist/index.js";
import { startCluster } from "../support/cluster.js";
import { assertFails, assertSameBits, countingRows, keyRange } from "../support/tables.js";

const DIM = 254;
const ROW_BYTES = 1024;
const INDEX_BYTES = 512 * 12;
/** Exactly 100 rows. */
const MAX_MEMORY = 100 * ROW_BYTES + INDEX_BYTES;
const REFUSED = { outcome: "none", message: /"items" need .* of its .*max-memory/ };

async function tableOf90Rows(t) {
  const client = await open({ maxMemory: MAX_MEMORY });
  t.after(() => client.close());
  const table = await client.createTable("items", { dim: DIM, optimizer: { learningRate: 1 } });
  await table.put(keyRange(90), countingRows(90, DIM));
  return { client, table };
}

test("a chunk that would pass maxMemory is refused whole, and reads go on", async (t) => {
  const { table } = await tableOf90Rows(t);
  // Ten of these have rows, and one of the eleven others does not fit.
  const [keys, ones] = [keyRange(21, 80), new Float32Array(21 * DIM).fill(1)];
  await assertFails(table.put(keys, ones), "ERR_MEMORY_LIMIT", REFUSED);
  await assertFails(table.update(keys, ones), "ERR_MEMORY_LIMIT", REFUSED);
  assertSameBits((await table.get(keyRange(90))).values, countingRows(90, DIM));
  assert.equal((await table.stats()).rows, 90);
});

test("a full shard still changes the rows it has, and reuses the room of deleted ones", async (t) => {
  const { table } = await tableOf90Rows(t);
  await table.put(keyRange(100), countingRows(100, DIM));
  assert.deepEqual(await table.stats(), { rows: 100, bytes: MAX_MEMORY });
  await table.update(keyRange(100), countingRows(100, DIM));
  assertSameBits((await table.get(keyRange(100))).values, new Float32Array(100 * DIM));
  await assertFails(table.put([100], countingRows(1, DIM)), "ERR_MEMORY_LIMIT", REFUSED);
  await table.delete([0]);
  await table.put([100], countingRows(1, DIM));
});

test("the limit covers all tables together, and a drop frees its share", async (t) => {
  const { client } = await tableOf90Rows(t);
  const other = await client.createTable("other", { dim: DIM });
  await assertFails(other.put(keyRange(50), countingRows(50, DIM)), "ERR_MEMORY_LIMIT", { outcome: "none" });
  await client.dropTable("items");
  await other.put(keyRange(50), countingRows(50, DIM));
});

test("a call of which only some chunks fit says that it was partial", async (t) => {
  const optionsFor = (shard) => (shard === 1 ? { maxMemory: MAX_MEMORY } : {});
  const cluster = await startCluster(t, { shards: 2, hash: "mod", optionsFor });
  const table = await (await cluster.connect()).createTable("items", { dim: DIM });
  const keys = keyRange(300);
  await assertFails(table.put(keys, countingRows(300, DIM)), "ERR_MEMORY_LIMIT", { outcome: "partial" });
  assert.deepEqual(
    (await table.get(keys)).found,
    Uint8Array.from(keys, (key) => (key % 2n ? 0 : 1)),
  );
});
