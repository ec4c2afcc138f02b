import assert from "node:assert/strict";
import { existsSync, readdirSync, rmSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, it } from "node:test";
import { startCluster } from "../support/cluster.js";
import { newDirectory } from "../support/files.js";
import { until } from "../support/process.js";
import { assertSameBits, keyRange } from "../support/tables.js";

const MIB = 2 ** 20;
const [ROWS, DIM] = [1000, 128];
const SPARE = "journal-next.part";

async function setUp(t, options) {
  const data = newDirectory();
  const cluster = await startCluster(t, { data, ...options });
  t.after(() => rmSync(data, { recursive: true }));
  const table = await (await cluster.connect()).createTable("t", { dim: DIM });
  const [keys, values] = [keyRange(ROWS), new Float32Array(ROWS * DIM)];
  const journals = () => readdirSync(data).filter((name) => /^journal-\d+$/.test(name));
  const write = () => table.put(keys, values.fill(values[0] + 1));
  return {
    data,
    cluster,
    write,
    stats: () => cluster.shards[0].server.stats().journal,
    newestJournal: () => statSync(join(data, journals().sort().at(-1))),
    async writeUntilRotated() {
      const before = journals();
      while (journals().every((name) => before.includes(name))) await write();
    },
    untilCompacted: () => until(() => journals().length === 1, "the old journals to go"),
    async assertKeptOverRestart() {
      await cluster.stop(0);
      await cluster.start(0);
      assertSameBits((await table.get(keys)).values, values);
    },
  };
}

describe("a compaction", () => {
  for (const durability of ["journal", "fsync"]) {
    it(`leaves a journal with room reserved beyond its end, with durability ${durability}`, async (t) => {
      const shard = await setUp(t, { durability });
      await shard.writeUntilRotated();
      await shard.untilCompacted();
      await shard.write();
      const { size, blocks } = shard.newestJournal();
      assert.equal(size, shard.stats().bytes);
      assert.ok(size < 16 * MIB && blocks * 512 >= 64 * MIB, `${size} bytes in ${blocks} blocks`);
      assert.ok(!existsSync(join(shard.data, SPARE)));
      await shard.assertKeptOverRestart();
    });
  }

  it("reports as lag just what the new journal has not synced", async (t) => {
    const shard = await setUp(t);
    for (let round = 0; round < 3; round++) {
      await shard.writeUntilRotated();
      for (let count = 0; count < 8; count++) await shard.write();
      await shard.untilCompacted();
      assert.equal(shard.stats().lagBytes, shard.newestJournal().size);
    }
  });

  it("goes ahead when no room can be reserved", async (t) => {
    const shard = await setUp(t);
    symlinkSync(join(shard.data, "no such folder", "file"), join(shard.data, SPARE));
    await shard.writeUntilRotated();
    await shard.untilCompacted();
    assert.equal(shard.stats().snapshots, 1);
    await shard.assertKeptOverRestart();
  });

  it("that was cut short leaves no spare journal after a start", async (t) => {
    const shard = await setUp(t);
    await shard.write();
    writeFileSync(join(shard.data, SPARE), "");
    await shard.assertKeptOverRestart();
    assert.ok(!existsSync(join(shard.data, SPARE)));
  });
});
