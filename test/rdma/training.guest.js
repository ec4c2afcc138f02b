// Runs in the guest. Servers use rxe0 and clients rxe1, so that the traffic crosses the link.
import assert from "node:assert/strict";
import { chmodSync, readFileSync, realpathSync, statSync } from "node:fs";
import { dirname } from "node:path";
import { test } from "node:test";
import { connect } from "../../dist/index.js";
import { trainBriefly } from "../examples/short-run.js";
import { runJson, startServer } from "../support/cli.js";
import { startNode } from "../support/process.js";

const NOBODY = 65_534;
const MEMLOCK_BYTES = 8 * 2 ** 20;
const UNPRIVILEGED = [
  ...["prlimit", `--memlock=${MEMLOCK_BYTES}`],
  ...["setpriv", `--reuid=${NOBODY}`, `--regid=${NOBODY}`, "--clear-groups"],
];
const ON_RXE0 = ["--listen", "192.0.2.1:0", "--device", "rxe0"];
const expected = JSON.parse(process.env.EXPECTED_TABLES);

// With shared memory ruled out, as between hosts, a failure of RDMA shows as a fallback to TCP.
process.env.ROWLANE_TRANSPORT = "rdma,tcp";
process.env.ROWLANE_TOKEN = "the guest's token";

/** The checkout may be in a private home. The guest's changes to files never reach the host. */
function letOthersReach(path) {
  for (let at = realpathSync(path); at !== "/"; at = dirname(at)) chmodSync(at, statSync(at).mode | 0o005);
}

function receivedBytes() {
  return Number(readFileSync("/sys/class/net/veth0/statistics/rx_bytes", "utf8"));
}

async function nextReport(client) {
  return JSON.parse((await client.waitForLine(/^\{.*/))[0]);
}

test("one shard over RDMA gives the embedded tables, bit for bit", async (t) => {
  const { address } = await startServer(t, ON_RXE0);
  const client = await connect(address, { transport: "rdma", rdma: { device: "rxe1" } });
  t.after(() => client.close());
  const bytesBefore = receivedBytes();
  assert.deepEqual(await trainBriefly(client), expected);
  assert.ok(receivedBytes() - bytesBefore > 2 ** 20, "the gradients crossed the link");

  const flags = ["--device", "rxe1", "--traffic-class", "104", "--qp-per-transfer", "2"];
  const { transport, mtu, trafficClass, queuePairs } = await runJson(t, ["ping", address, ...flags]);
  assert.deepEqual([transport, mtu, trafficClass, queuePairs], ["rdma", 4096, 104, 2]);
});

test("without root and under 8 MiB of memlock", async (t) => {
  for (const path of [import.meta.dirname, process.execPath]) letOthersReach(path);
  const options = { prefix: UNPRIVILEGED };

  await t.test("two clients of three shards all get RDMA, and the same tables", async (t) => {
    const server = await startServer(t, [...ON_RXE0, "--shards", "3"], options);
    const program = new URL("training-client.js", import.meta.url);
    const clients = [0, 1].map(() => startNode(t, program, [server.address], options));
    for (const { uid, connections } of await Promise.all(clients.map(nextReport))) {
      assert.equal(uid, NOBODY);
      const transports = connections.map(({ transport }) => transport);
      assert.deepEqual(transports, ["rdma", "rdma", "rdma"], JSON.stringify(connections));
    }
    for (const [index, command] of ["train", "read"].entries()) {
      clients[index].child.stdin.write(`${command}\n`);
      assert.deepEqual(await nextReport(clients[index]), expected);
    }
  });

  await t.test("doctor tries RDMA, marks one GID and says how to raise the limit", async (t) => {
    const { fabrics, ports, memlockBytes, problems } = await runJson(t, ["doctor"], options);
    assert.deepEqual(
      fabrics.filter(({ works }) => works).map(({ name }) => name),
      ["shm", "rdma", "tcp"],
    );
    assert.deepEqual(ports.map(({ device }) => device).sort(), ["rxe0", "rxe1"]);
    const chosen = ports.flatMap(({ gids }) => gids).filter((gid) => gid.chosen);
    assert.equal(chosen.length, 1);
    assert.match(chosen[0].gid, /192\.0\.2\./);
    assert.equal(memlockBytes, MEMLOCK_BYTES);
    assert.ok(problems.some(({ fix }) => fix.includes("ulimit -l")));
  });
});
