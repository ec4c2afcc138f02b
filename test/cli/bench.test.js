// What `rowlane bench` reports and leaves behind. How fast anything is does not matter here.
import assert from "node:assert/strict";
import { test } from "node:test";
import { connect } from "../../dist/index.js";
import { assertFailure, runCli, runJson, startCli, startServer } from "../support/cli.js";
import { until } from "../support/process.js";

const BRIEFLY = ["--seconds", "0.01"];

test("with no address, bench measures a server of its own", async (t) => {
  const { transport, shards, results } = await runJson(t, ["bench", "--rows", "100", ...BRIEFLY]);
  assert.deepEqual([transport, shards], ["shm", 1]);
  assert.deepEqual(
    results.map(({ name }) => name),
    ["batched get", "batched update", "one-row get"],
  );
  assert.ok(results.every(({ rowsPerSecond, p50Us, p99Us }) => rowsPerSecond > 0 && p99Us >= p50Us));
});

test("an interrupted bench removes its table, and a server is no link's end", async (t) => {
  const { address } = await startServer(t);
  const client = await connect(address);
  t.after(() => client.close());
  const bench = startCli(t, ["bench", address, "--rows", "100", "--seconds", "3600"]);
  await until(async () => (await client.tables())[0]?.rows === 100, "the scratch table");
  assertFailure(await bench.kill("SIGINT"), 1, /run it again.*ERR_ABORTED/);
  assert.deepEqual(await client.tables(), []);
  assertFailure(await runCli(t, ["bench", "--link", address]), 1, /--link --listen.*ERR_INCOMPATIBLE_PEER/);
});

test("--link sweeps sizes against a process of its own", async (t) => {
  const { transport, results } = await runJson(t, ["bench", "--link", "--max-size", "20", ...BRIEFLY]);
  assert.equal(transport, "shm");
  assert.deepEqual(
    results.map(({ operation, sizeBytes }) => `${operation} ${sizeBytes}`),
    ["write", "read", "send"].flatMap((operation) => [4, 16, 20].map((size) => `${operation} ${size}`)),
  );
});

test("--link measures an end that listens", async (t) => {
  const end = startCli(t, ["bench", "--link", "--listen", "127.0.0.1:0"]);
  const [, address] = await end.waitForLine(/^listening on (.+)$/);
  const { code, stdout, stderr } = await runCli(t, [
    "bench",
    "--link",
    address,
    "--transport",
    "tcp",
    ...BRIEFLY,
  ]);
  assert.equal(code, 0, stderr);
  assert.match(stdout, /over tcp.*\nsend +1 MiB +[\d,.]+ /s);
  assert.equal((await end.kill("SIGTERM")).code, 0);
});
