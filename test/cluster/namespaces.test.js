// Hosts are network namespaces of the test's own, joined by a bridge. None has a way out.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { describe, it } from "node:test";
import { open } from "../../dist/index.js";
import { runJson, startServer } from "../support/cli.js";
import { assertSameContents, contentsOf, contentsOfCheckpoint } from "../support/contents.js";
import { startEtcd, whyNoEtcd } from "../support/etcd.js";
import { newDirectory } from "../support/files.js";
import { startProcess } from "../support/process.js";
import { startTrainers, trainHere } from "../support/trainers.js";

const NEW_HUB = ["unshare", "--map-root-user", "--net"];
const END_STEP = 40;

const addressOf = (host) => `192.0.2.${host}`;
const shell = (script) => ["sh", "-ec", `PATH=$PATH:/usr/sbin:/sbin; ${script}`];

function run(prefix, script) {
  const [command, ...args] = [...prefix, ...shell(script)];
  return spawnSync(command, args, { encoding: "utf8" });
}

function mustRun(prefix, script) {
  const { status, stderr } = run(prefix, script);
  assert.equal(status, 0, stderr);
}

/** A namespace lasts as long as a process in it. Gives that one's id, and what runs a command beside it. */
async function holdNamespace(t, unshare) {
  const { pid, waitForLine } = startProcess(t, [
    ...unshare,
    ...shell("ip link set lo up; echo up; exec cat"),
  ]);
  await waitForLine(/^up$/);
  return { pid, prefix: ["nsenter", `--target=${pid}`, "--user", "--net", "--preserve-credentials"] };
}

async function startNetwork(t) {
  const hub = (await holdNamespace(t, NEW_HUB)).prefix;
  mustRun(hub, `ip link add hub up type bridge; ip address add ${addressOf(1)}/24 dev hub`);
  async function addHost(host) {
    const { pid, prefix } = await holdNamespace(t, [...hub, "unshare", "--net"]);
    mustRun(
      hub,
      `ip link add port${host} type veth peer name eth0 netns ${pid}; ip link set port${host} master hub up`,
    );
    mustRun(prefix, `ip address add ${addressOf(host)}/24 dev eth0; ip link set eth0 up`);
    return prefix;
  }
  return { hub, addHost, unplug: (host) => mustRun(hub, `ip link set port${host} down`) };
}

const hasNamespaces = run(NEW_HUB, "ip link add hub type bridge; ip link add type veth").status === 0;
const skip =
  whyNoEtcd() || (!hasNamespaces && "needs user namespaces, veth and ip: sudo apt-get install iproute2");

describe("three shards on their own hosts, with etcd", { skip }, () => {
  it("train to the same result though one dies unseen and returns at another address", async (t) => {
    const { hub, addHost, unplug } = await startNetwork(t);
    const etcd = await startEtcd({ host: addressOf(1), prefix: hub });
    t.after(() => etcd.close());
    const root = newDirectory();
    async function startShard(shard, host, args) {
      const membership = ["--etcd", etcd.url, "--cluster", "training", "--lease-seconds", "2"];
      const addresses = ["--listen", "0.0.0.0:7470", "--advertise", addressOf(host), "--insecure"];
      const all = [...membership, ...addresses, "--data", join(root, `${shard}`), ...args];
      return startServer(t, all, { prefix: await addHost(host) });
    }
    const shards = await Promise.all(
      [0, 1, 2].map((shard) => startShard(shard, 10 + shard, ["--shards", "3", "--shard", `${shard}`])),
    );
    const url = `etcd://${etcd.host}:${etcd.port}/training`;
    const trainers = startTrainers(t, url, END_STEP, { transports: ["auto", "tcp"], prefix: hub });
    trainers.allow(20);
    await trainers.reached(10);

    // With its cable out first, nothing tells the trainers that their connections are dead.
    unplug(11);
    await shards[1].kill("SIGKILL");
    await startShard(1, 21, []);
    trainers.allow(30);
    await trainers.reached(30);
    await etcd.stop();
    await trainers.finish();

    const checkpoint = join(root, "checkpoint");
    await runJson(t, ["checkpoint", "save", checkpoint, "--server", `${addressOf(21)}:7470`], {
      prefix: hub,
    });
    const undisturbed = await open();
    t.after(() => undisturbed.close());
    await trainHere(undisturbed, { endStep: END_STEP });
    assertSameContents(await contentsOfCheckpoint(checkpoint), await contentsOf(undisturbed));
  });
});
