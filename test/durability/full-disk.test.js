import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { cpSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { startCluster } from "../support/cluster.js";
import { assertSameContents, contentsOf } from "../support/contents.js";
import { fileWith, newDirectory } from "../support/files.js";
import { until } from "../support/process.js";
import { assertFails, assertSameBits, countingRows, keyRange } from "../support/tables.js";
import { recordingLogger, withClient } from "./history.js";

const DISK_BYTES = 1 << 20;
const [ROWS, DIM] = [500, 16];

function onSmallDisk(directory, diskBytes = DISK_BYTES) {
  const script = `mount -t tmpfs -o size=${diskBytes} tmpfs "$0" && exec "$@"`;
  return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, directory];
}

const [command, ...args] = onSmallDisk(newDirectory());
const skip =
  spawnSync(command, [...args, "true"]).status === 0 ? false : "cannot mount a tmpfs in a namespace";

async function setUp(t, { diskBytes, ...options }) {
  const data = newDirectory();
  const cluster = await startCluster(t, {
    processes: { prefix: onSmallDisk(data, diskBytes) },
    data,
    ...options,
  });
  const client = await cluster.connect();
  const table = await client.createTable("t", { dim: DIM });
  await table.put(keyRange(ROWS), countingRows(ROWS, DIM));
  const disk = `/proc/${cluster.shards[0].process.pid}/root${data}`;
  const ballast = join(disk, "ballast");

  /** What a restart would find must be all that is served. Gives its warnings. */
  async function assertStored() {
    const copy = newDirectory();
    cpSync(disk, copy, { recursive: true });
    const { logger, warnings } = recordingLogger();
    assertSameContents(await withClient({ data: copy, logger }, contentsOf), await contentsOf(client));
    return warnings;
  }
  const fill = () =>
    assert.throws(() => writeFileSync(ballast, Buffer.alloc(DISK_BYTES)), { code: "ENOSPC" });
  return { cluster, client, table, disk, fill, free: () => rmSync(ballast), assertStored };
}

describe("a full disk", { skip }, () => {
  for (const durability of ["journal", "fsync"]) {
    it(`fails writes and serves reads until there is room, with durability ${durability}`, async (t) => {
      const { cluster, client, table, fill, free, assertStored } = await setUp(t, { durability });
      const [keys, ones] = [keyRange(ROWS), new Float32Array(ROWS * DIM).fill(1)];
      fill();
      const refusal = { message: /journal-0+1.*ENOSPC/, outcome: "none" };
      await assertFails(table.put(keyRange(ROWS, 250), ones), "ERR_DISK_FULL", refusal);
      await assertFails(table.update(keys, ones), "ERR_DISK_FULL", refusal);
      const lines = Array.from(keys, (key) => `word${key} 0.5 1.5 2.5\n`);
      await assertFails(client.importFile("words", fileWith(lines.join(""))), "ERR_DISK_FULL", refusal);
      const commit = client.run({ runId: 1 }).commit(0, [{ table, keys, gradients: ones }]);
      await assertFails(commit, "ERR_DISK_FULL", { outcome: "unknown" });

      const newcomer = await cluster.connect();
      assertSameBits((await (await newcomer.table("t")).get(keys)).values, countingRows(ROWS, DIM));
      assert.deepEqual(
        (await newcomer.tables()).map(({ rows }) => rows),
        [ROWS],
      );
      assert.deepEqual(await assertStored(), []);
      free();
      await table.update(keys, ones);
      assert.deepEqual(await assertStored(), []);
    });
  }

  it("with just enough room for a snapshot spends little of it on the next journal", async (t) => {
    const { client, disk, assertStored } = await setUp(t, { diskBytes: 99 << 20 });
    const table = await client.createTable("large", { dim: 128 });
    const values = countingRows(1000, 128);
    const names = () => readdirSync(disk);
    const journals = () => names().filter((name) => /^journal-\d+$/.test(name));
    for (let turn = 0; journals().join() === "journal-0000000000000001"; turn++)
      await table.put(keyRange(1000, 1000 * (turn % 60)), values);
    await until(() => !names().includes("journal-0000000000000001"), "the compaction");
    assert.ok(statSync(join(disk, journals()[0])).blocks * 512 < 4 << 20);
    await assertStored();
  });

  it("puts off a snapshot, and keeps the one before", async (t) => {
    const { table, disk, fill, free, assertStored } = await setUp(t, {
      durability: "snapshot",
      snapshotIntervalMs: 20,
    });
    const stored = () => readdirSync(disk).filter((name) => /^snapshot-\d+$/.test(name));
    const untilOnly = (name) => until(() => stored().join() === name, name);
    await untilOnly("snapshot-0000000000000003");
    fill();
    await table.delete([1]);
    await sleep(200); // Time for several attempts.
    assert.deepEqual(stored(), ["snapshot-0000000000000003"]);
    free();
    await untilOnly("snapshot-0000000000000004");
    await assertStored();
  });
});
