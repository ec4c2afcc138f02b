import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { startCluster } from "../support/cluster.js";
import { keyRange } from "../support/tables.js";

const [ROWS, DIM, REPLACEMENTS] = [300, 256, 12];

test("while a table is replaced again and again, no call fails or mixes old rows with new", async (t) => {
  const directory = mkdtempSync(join(tmpdir(), "rowlane-replacing-"));
  t.after(() => rmSync(directory, { recursive: true }));
  const cluster = await startCluster(t, { shards: 3 });
  const importer = await cluster.connect();
  const source = await importer.createTable("items", { dim: DIM });
  const keys = keyRange(ROWS);
  const fileOf = (version) => join(directory, `${version}.safetensors`);
  for (const version of [0, 1]) {
    await source.put(keys, new Float32Array(ROWS * DIM).fill(version));
    await importer.exportFile("items", fileOf(version));
  }

  // With one small slot, a call's chunks go one after another, and a replacement can fall between them.
  const user = await cluster.connect({ slots: { count: 1, bytes: 68 * 1024 } });
  const table = await user.table("items");
  const readVersion = async () => {
    const { values } = await table.get(keys);
    assert.equal(values.indexOf(1 - values[0]), -1, "A get mixed two versions");
    return values[0];
  };
  let isReplacing = true;
  const repeat = async (call) => {
    while (isReplacing) await call();
  };
  const replace = async () => {
    for (let round = 0; round < REPLACEMENTS; round++) {
      await importer.importFile("items", fileOf(round % 2), { ifExists: "replace" });
      assert.equal(await readVersion(), round % 2);
    }
  };
  await Promise.all([
    repeat(readVersion),
    repeat(() => table.update(keys, new Float32Array(ROWS * DIM))),
    replace().finally(() => {
      isReplacing = false;
    }),
  ]);
});
