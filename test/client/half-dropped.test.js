// A table that one shard lacks, as an interrupted drop leaves it.
import assert from "node:assert/strict";
import { test } from "node:test";
import { OP } from "../../dist/protocol/ops.js";
import { startCluster } from "../support/cluster.js";
import { until } from "../support/process.js";
import { initTablePayload, rawClient } from "../support/raw-client.js";
import { assertFails, floats } from "../support/tables.js";

const SETTINGS = { dim: 1, optimizer: { learningRate: 1 } };

async function halfDropped(t) {
  const cluster = await startCluster(t, { shards: 2, hash: "mod" });
  const client = await cluster.connect();
  const table = await client.createTable("items", SETTINGS);
  const raw = await rawClient(t, cluster.addresses[1]);
  const [{ id, spec }] = (await raw.call("list", {})).tables;
  await raw.call("drop", { tables: [id] });
  const fields = { op: OP.initTable, shardId: 1, tableName: "items", responseBytes: 8 };
  const restore = () => raw.extended(fields, initTablePayload(1, id, spec));
  return { client, table, restore, stats: () => cluster.shards[1].server.stats() };
}

test("a write says that the other shard applied its part, and the drop can be finished", async (t) => {
  const { client, table } = await halfDropped(t);
  const expected = { outcome: "partial", message: /missing on shard 1/ };
  await assertFails(table.update([0, 1], floats(1, 1)), "ERR_SHARD_DATA_LOST", expected);
  await client.dropTable("items");
  assert.deepEqual(await client.tables(), []);
});

test("a write is not applied twice when the shard gets the table back", async (t) => {
  const { table, restore, stats } = await halfDropped(t);
  const update = table.update([0, 1], floats(1, 1)).catch((error) => error);
  await until(() => stats().ops.updateFlat.errors > 0, "the shard to refuse its part");
  assert.equal((await restore()).status, 0);
  assert.equal((await update)?.outcome, "partial");
  assert.deepEqual((await table.get([0, 1])).values, floats(-1, 0));
});

test("creating the table again completes it, if it has no rows", async (t) => {
  const { client, table } = await halfDropped(t);
  await client.createTable("items", SETTINGS);
  await table.update([0, 1], floats(1, 1));
  assert.deepEqual((await table.get([0, 1])).values, floats(-1, -1));
});
