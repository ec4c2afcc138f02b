import assert from "node:assert/strict";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, it } from "node:test";
import { open, serve } from "../../dist/index.js";
import { startCluster } from "../support/cluster.js";
import { assertSameContents, contentsOf } from "../support/contents.js";
import { fileWith, newDirectory } from "../support/files.js";
import { assertFails, floats } from "../support/tables.js";
import { earlyHistory, filesOf, lateHistory, recordingLogger, withClient } from "./history.js";

const listen = "127.0.0.1:0";

function contentsAfterHistory() {
  return withClient({}, async (client) => {
    await earlyHistory(client);
    await lateHistory(client);
    return contentsOf(client);
  });
}

describe("a data directory", () => {
  it("of format 1 opens whole", async () => {
    const data = newDirectory();
    cpSync(new URL("../fixtures/data-v1", import.meta.url), data, { recursive: true });
    const { logger, warnings } = recordingLogger();
    await withClient({ data, logger }, async (client) => {
      assertSameContents(await contentsOf(client), await contentsAfterHistory());
      const words = await client.table("words");
      assert.deepEqual(
        (await words.get(["cat", "dog", "eel"])).values,
        floats(0.5, 1.5, 7.5, 8.5, 9.5, 10.5),
      );
      const { runs } = await client.saveCheckpoint(newDirectory());
      assert.deepEqual(runs, [
        { runId: "1", step: 0 },
        { runId: "2", step: 5 },
      ]);
    });
    assert.deepEqual(warnings, []);
  });

  it("can change its durability at any start", async () => {
    const expected = await contentsAfterHistory();
    const modes = ["journal", "fsync", "snapshot"];
    for (const [first, second] of modes.flatMap((mode) => modes.map((other) => [mode, other]))) {
      const data = join(newDirectory(), "not", "yet", "there");
      await withClient({ data, durability: first }, earlyHistory);
      await withClient({ data, durability: second }, lateHistory);
      assertSameContents(await withClient({ data }, contentsOf), expected, `${first}, then ${second}`);
    }
  });

  it("is locked against a second server until the first one dies, and warns of what that lost", async (t) => {
    const data = newDirectory();
    const cluster = await startCluster(t, { processes: true, data, durability: "snapshot" });
    const found = filesOf(data);
    await assertFails(serve({ listen, data }), "ERR_DATA_LOCKED", { message: new RegExp(data) });
    await assertFails(open({ data }), "ERR_DATA_LOCKED");
    assert.deepEqual(filesOf(data), found);
    await cluster.stop(0, "SIGKILL");
    const { logger, warnings } = recordingLogger();
    await withClient({ data, logger }, () => assertFails(open({ data }), "ERR_DATA_LOCKED"));
    assert.match(warnings[0].message, /writes since its last snapshot are lost/);
  });

  it("refuses another shard number, count or hash, and a newer format", async () => {
    const data = newDirectory();
    const own = { listen, data, shard: 1, shards: 3 };
    await (await serve(own)).close();
    const found = filesOf(data);
    for (const change of [{ shard: 0 }, { shards: 2 }, { hash: "mod" }]) {
      await assertFails(serve({ ...own, ...change }), "ERR_DATA_MISMATCH", {
        message: /holds shard 1 of 3 with hash city, not .*save a checkpoint/,
      });
    }
    assert.deepEqual(filesOf(data), found);
    await (await serve(own)).close();

    const path = join(data, "shard.json");
    writeFileSync(path, JSON.stringify({ format: JSON.parse(readFileSync(path)).format + 1 }));
    await assertFails(serve(own), "ERR_FORMAT_TOO_NEW", { message: /shard\.json" has format 2.*Upgrade/ });
  });

  it("must be a directory", () =>
    assertFails(open({ data: fileWith("text") }), "ERR_STORAGE", { message: /input/ }));
});
