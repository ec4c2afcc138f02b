import assert from "node:assert/strict";
import { readdirSync, rmSync } from "node:fs";
import { test } from "node:test";
import { startCluster } from "../support/cluster.js";
import { newDirectory } from "../support/files.js";
import { assertSameBits, countingRows, keyRange } from "../support/tables.js";

// Between them: several blocks of rows, rows that straddle pages, optimizer state, and no rows at all.
const TABLES = [
  { name: "wide", rows: 20_000, dim: 1001, type: "sgd" },
  { name: "empty", rows: 0, dim: 8, type: "adagrad" },
  { name: "stateful", rows: 30_000, dim: 33, type: "adamw" },
  { name: "tiny", rows: 1, dim: 1, type: "rowwise-adagrad" },
];

test("a snapshot of large and small tables loads whole, and they train on as if never stopped", async (t) => {
  const data = newDirectory();
  const restarted = await startCluster(t, { data, durability: "snapshot" });
  t.after(() => rmSync(data, { recursive: true }));
  const clients = [await restarted.connect(), await (await startCluster(t)).connect()];
  const pairs = [];
  for (const { name, rows, dim, type } of TABLES) {
    const create = (client) => client.createTable(name, { dim, optimizer: { type } });
    const tables = await Promise.all(clients.map(create));
    pairs.push({ name, tables, keys: keyRange(rows), gradients: countingRows(rows, dim) });
  }
  const train = async () => {
    for (const { tables, keys, gradients } of pairs)
      for (const table of tables) await table.update(keys, gradients);
  };

  await train();
  await restarted.stop(0);
  assert.ok(readdirSync(data).some((name) => name.startsWith("snapshot-")));
  await restarted.start(0);
  await train();

  for (const { name, tables, keys } of pairs) {
    const [actual, expected] = await Promise.all(tables.map((table) => table.get(keys)));
    assertSameBits(actual.values, expected.values, name);
  }
});
