import assert from "node:assert/strict";
import { existsSync, readdirSync, rmSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, it } from "node:test";
import { startCluster } from "../support/cluster.js";
import { newDirectory } from "../support/files.js";
import { startNode, until } from "../support/process.js";
import { assertSameBits, keyRange } from "../support/tables.js";

const MIB = 2 ** 20;
const [ROWS, DIM] = [1000, 128];
const SPARE = "journal-next.part";
const CLI = new URL("../../dist/cli/main.js", import.meta.url);

const sizesIn = (data) => readdirSync(data).map((name) => [name, statSync(join(data, name)).size]);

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
    writes: () => values[0],
    /** The write that makes a compaction due does not yet start it. */
    async stopWhenDue() {
      while (this.stats().bytes < 64 * MIB) await write();
      await cluster.stop(0);
    },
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
      assert.ok(size < 16 * MIB && blocks * 512 >= 128 * MIB, `${size} bytes in ${blocks} blocks`);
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

  it("that is due at a start that fails leaves the directory as it was", async (t) => {
    const shard = await setUp(t);
    await shard.stopWhenDue();
    const before = sizesIn(shard.data);
    const prefix = ["prlimit", `--fsize=${shard.newestJournal().size}`];
    const args = ["serve", "--listen", "127.0.0.1:0", "--data", shard.data];
    const { code, stderr } = await startNode(t, CLI, args, { prefix }).exited;
    assert.equal(code, 1);
    assert.match(stderr, /ERR_DISK_FULL/);
    assert.deepEqual(sizesIn(shard.data), before);
    await shard.cluster.start(0);
    await shard.assertKeptOverRestart();
  });

  it("reserves nothing while the journals of an unfinished one remain", async (t) => {
    const shard = await setUp(t);
    await shard.stopWhenDue();
    // The boot and the table are versions 1 and 2.
    writeFileSync(join(shard.data, `journal-${String(shard.writes() + 3).padStart(16, "0")}`), "");
    await shard.cluster.start(0);
    await shard.untilCompacted();
    assert.equal(shard.newestJournal().blocks, 0);
  });

  it("that was cut short leaves no spare journal after a start", async (t) => {
    const shard = await setUp(t);
    await shard.write();
    writeFileSync(join(shard.data, SPARE), "");
    await shard.assertKeptOverRestart();
    assert.ok(!existsSync(join(shard.data, SPARE)));
  });
});
