// Fixed ports and wildcard addresses, each test in a network namespace of its own that has only loopback.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { assertFailure, runCli, runJson, scratchDirectory, startCli, startServer } from "../support/cli.js";
import { startEtcd, whyNoEtcd } from "../support/etcd.js";
import { startProcess } from "../support/process.js";

const UNSHARE = ["unshare", "--map-root-user", "--net"];
const LOOPBACK_UP = "PATH=$PATH:/usr/sbin:/sbin ip link set lo up";
const hasNamespaces = spawnSync(UNSHARE[0], [...UNSHARE.slice(1), "sh", "-c", LOOPBACK_UP]).status === 0;
const skip = !hasNamespaces && "needs user namespaces and ip: sudo apt-get install iproute2";

/** Gives the options that run a command in a new namespace. */
async function privateNetwork(t) {
  const holder = startProcess(t, [...UNSHARE, "sh", "-c", `${LOOPBACK_UP} && echo up && exec cat`]);
  await holder.waitForLine(/^up$/);
  return { prefix: ["nsenter", `--target=${holder.pid}`, "--user", "--net", "--preserve-credentials"] };
}

/** Imports eight rows through one address, and counts them through another. */
async function assertOneCluster(t, [first, second], options) {
  const file = join(scratchDirectory(t), "words.txt");
  writeFileSync(file, Array.from("abcdefgh", (word) => `${word} 0.5 1.5\n`).join(""));
  await runJson(t, ["import", "words", file, "--server", first], options);
  const [{ rows }] = await runJson(t, ["tables", "--server", second], options);
  assert.equal(rows, 8);
}

test("by default, shards take ports from 127.0.0.1:7470 up, where the other commands look", {
  skip,
}, async (t) => {
  const options = await privateNetwork(t);
  const refused = /127\.0\.0\.1:7470.*`rowlane serve`.*ERR_CONNECTION_REFUSED/;
  assertFailure(await runCli(t, ["tables"], options), 1, refused);
  await startCli(t, ["serve", "--shards", "2"], options).waitForLine(/^listening on 127\.0\.0\.1:7470$/);
  assert.equal((await runJson(t, ["ping"], options)).address, "127.0.0.1:7470");
  await assertOneCluster(t, ["127.0.0.1:7470", "127.0.0.1:7471"], options);
});

test("listening beyond loopback takes a token or --insecure", { skip }, async (t) => {
  const options = await privateNetwork(t);
  const env = { ROWLANE_INSECURE: "0", ROWLANE_TOKEN: "" };
  const refused = await runCli(t, ["serve", "--listen", "0.0.0.0:7000"], { ...options, env });
  assertFailure(refused, 2, /--token-file.*--insecure.*ERR_INSECURE_LISTEN/);
  await startServer(t, ["--listen", "0.0.0.0:7000", "--insecure"], options);

  const file = join(scratchDirectory(t), "token");
  writeFileSync(file, "\uFEFFopen sesame\r\n");
  await startServer(t, ["--listen", "0.0.0.0:7100", "--shards", "2", "--token-file", file], options);
  const tables = ["tables", "--server", "127.0.0.1:7101"];
  const withToken = (token) => ({ ...options, env: { ROWLANE_TOKEN: token } });
  assertFailure(await runCli(t, tables, withToken("wrong")), 1, /ERR_AUTHENTICATION/);
  assert.deepEqual(await runJson(t, tables, withToken("open sesame")), []);
  assert.deepEqual(await runJson(t, [...tables, "--token-file", file], withToken("wrong")), []);
});

test("--peers and --shard join separate servers, each on its listed address", { skip }, async (t) => {
  const options = await privateNetwork(t);
  const peers = ["127.0.0.2:7000", "127.0.0.3:7000"];
  const start = (_, shard) => startServer(t, ["--peers", peers.join(), "--shard", String(shard)], options);
  const servers = await Promise.all(peers.map(start));
  assert.deepEqual(
    servers.map(({ address }) => address),
    peers,
  );
  await assertOneCluster(t, peers, options);
});

test("--etcd forms a cluster, and --advertise takes a bare host", {
  skip: skip || whyNoEtcd(),
}, async (t) => {
  const options = await privateNetwork(t);
  const etcd = await startEtcd(options);
  t.after(() => etcd.close());
  const member = ["--etcd", etcd.url, "--cluster", "demo", "--shards", "2", "--insecure"];
  const listenAt = (port) => [...member, "--listen", `0.0.0.0:${port}`, "--advertise", "127.0.0.2"];
  await Promise.all([7000, 7001].map((port) => startServer(t, listenAt(port), options)));
  await assertOneCluster(t, [`etcd://${new URL(etcd.url).host}/demo`, "127.0.0.2:7001"], options);

  // With no shard free, a third server would wait out a lease of this length.
  const waiting = startCli(t, ["serve", ...listenAt(7002), "--lease-seconds", "3600"], options);
  await waiting.waitForLine(/waiting for another server's lease/, { from: "stderr" });
  assert.equal((await waiting.kill("SIGINT")).code, 0);
});
