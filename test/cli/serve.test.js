import assert from "node:assert/strict";
import { readdirSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { connect } from "../../dist/index.js";
import { assertFailure, runCli, scratchDirectory, startServer } from "../support/cli.js";
import { until } from "../support/process.js";

const KEYS = Array.from({ length: 64 }, (_, key) => key);
const VALUES = Float32Array.from(KEYS);

async function openTable(t, address) {
  const client = await connect(address);
  t.after(() => client.close());
  return { client, table: await client.createTable("items", { dim: 1 }) };
}

/** A process that has ended but that nobody has waited for still has its entry. */
function isRunning(pid) {
  try {
    return !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return false;
  }
}

const shardPids = (server) => server.logged("shard started").map(({ pid }) => pid);

for (const [signal, shards] of [
  ["SIGINT", "1"],
  ["SIGTERM", "2"],
]) {
  test(`${signal} drains ${shards} shard(s) under a connected client`, async (t) => {
    // Without a journal, only the drain's snapshot can keep these rows.
    const args = ["--shards", shards, "--data", scratchDirectory(t), "--durability", "snapshot"];
    const server = await startServer(t, args);
    await (await openTable(t, server.address)).table.put(KEYS, VALUES);
    const { code, stdout } = await server.kill(signal);
    assert.deepEqual([code, stdout], [0, `listening on ${server.address}\n`]);
    assert.deepEqual(shardPids(server).filter(isRunning), []);

    const { table } = await openTable(t, (await startServer(t, args)).address);
    assert.deepEqual((await table.get(KEYS)).values, VALUES);
  });
}

test("Ctrl-C, which reaches the whole process group, is a clean stop", async (t) => {
  const server = await startServer(t, ["--shards", "2"], { prefix: ["setsid"] });
  process.kill(-server.pid, "SIGINT");
  assert.equal((await server.exited).code, 0);
  assert.equal(shardPids(server).length, 2);
});

test("a killed shard comes back at its address with its rows, and no shard outlives a killed parent", async (t) => {
  const server = await startServer(t, ["--shards", "3", "--data", scratchDirectory(t)]);
  const { client, table } = await openTable(t, server.address);
  assert.equal(client.connections.length, 3);
  await table.put(KEYS, VALUES);

  const readyShards = () => server.logged("shard ready");
  const victim = await until(() => readyShards().find(({ shard }) => shard === 0), "shard 0's log");
  process.kill(victim.pid, "SIGKILL");
  await table.update(KEYS, new Float32Array(KEYS.length).fill(1), { learningRate: 1 });
  const successor = await until(() => readyShards()[3], "the restart");
  assert.deepEqual([successor.shard, successor.address], [0, victim.address]);
  assert.equal(server.logged("shard ended; restarting it")[0].how, "SIGKILL");
  // A new client learns the other shards from the one that was restarted.
  const { values } = await (await openTable(t, server.address)).table.get(KEYS);
  assert.deepEqual(
    values,
    VALUES.map((value) => value - 1),
  );

  const pids = shardPids(server).filter(isRunning);
  assert.equal(pids.length, 3);
  server.child.kill("SIGKILL");
  await until(() => !pids.some(isRunning), "the shards to end");
});

test("a shard that cannot come back stops the whole server, with the reason", async (t) => {
  const data = scratchDirectory(t);
  const server = await startServer(t, ["--shards", "2", "--data", data]);
  rmSync(join(data, "shard-1"), { recursive: true });
  symlinkSync("shard-0", join(data, "shard-1"));
  process.kill(shardPids(server)[1], "SIGKILL");
  const { code, stderr } = await server.exited;
  assert.equal(code, 1);
  assert.match(stderr, /^error: .*shard-1.*\(ERR_DATA_LOCKED\)$/m);
});

test("a data directory refuses a second server and another shard count, but not after a failed start", async (t) => {
  const data = scratchDirectory(t);
  const serve = (...args) => runCli(t, ["serve", "--listen", "127.0.0.1:0", "--data", data, ...args]);
  const tooLarge = await serve("--shards", "3", "--max-held-bytes", "1T");
  assertFailure(tooLarge, 2, /maxHeldBytes/);

  const server = await startServer(t, ["--shards", "2", "--data", data]);
  assertFailure(await serve("--shards", "2"), 1, /ERR_DATA_LOCKED/);
  await server.kill("SIGTERM");
  const names = readdirSync(data);
  assertFailure(await serve(), 1, /2 shards, not 1\. Start with --shards 2.*ERR_DATA_MISMATCH/);
  assertFailure(await serve("--shards", "4"), 1, /2 shards, not 4/);
  assert.deepEqual(readdirSync(data), names);
});

test("--metrics serves each shard's own figures, and --max-memory reaches the shards", async (t) => {
  const server = await startServer(t, ["--shards", "2", "--metrics", "127.0.0.1:0", "--max-memory", "8M"]);
  const { client, table } = await openTable(t, server.address);
  await table.put(KEYS, VALUES);
  await until(() => server.logged("shard ready").length === 2, "both shards' logs");
  let rows = 0;
  for (const { metricsAddress } of server.logged("shard ready")) {
    assert.equal((await fetch(`http://${metricsAddress}/readyz`)).status, 200);
    const text = await (await fetch(`http://${metricsAddress}/metrics`)).text();
    rows += Number(/^rowlane_table_rows\{.*table="items".*\} (\d+)$/m.exec(text)[1]);
  }
  assert.equal(rows, KEYS.length);

  const wide = await client.createTable("wide", { dim: 4096 });
  const keys = Array.from({ length: 2048 }, (_, key) => key);
  await assert.rejects(wide.put(keys, new Float32Array(keys.length * wide.dim)), {
    code: "ERR_MEMORY_LIMIT",
  });
});

test("a taken port is a failure with a remedy", async (t) => {
  const { address } = await startServer(t);
  assertFailure(
    await runCli(t, ["serve", "--listen", address]),
    1,
    /Choose another address.*ERR_LISTEN_FAILED/,
  );
});

test("a log on a full disk does not stop a server, but a result that is lost there is a failure", async (t) => {
  const redirecting = (redirection) => ({ prefix: ["sh", "-c", `exec "$@" ${redirection}/dev/full`, "sh"] });
  const server = await startServer(t, ["--shards", "2"], redirecting("2>"));
  const listed = await runCli(t, ["tables", "--server", server.address], redirecting(">"));
  assertFailure(listed, 1, /Cannot write the output: ENOSPC.*ERR_FILE_ACCESS/);
  assert.equal((await server.kill("SIGTERM")).code, 0);
});
