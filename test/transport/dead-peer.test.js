import assert from "node:assert/strict";
import { once } from "node:events";
import { describe, it } from "node:test";
import { startNode, until } from "../support/process.js";
import { closing, coded, dialFor, flush, MIB, regionFor, startListener } from "./support/pair.js";
import { assertReturnsTo, heldResources } from "./support/resources.js";

const BUSY_PEER = new URL("support/busy-peer.js", import.meta.url);
const LOST = coded("ERR_CONNECTION_LOST");

/** Kills the other process in the middle of traffic both ways, and checks that every call fails for that. */
async function killWhileBusy(peer, child, region) {
  peer.handle("echo", (message) => message);
  const { meta: remote } = await peer.call("lease");
  const repeat = async (call) => {
    for (;;) await call();
  };
  const forEver = { timeoutMs: 0 };
  const calls = [
    peer.call("work", { meta: peer.grant(region, { access: "readwrite" }).descriptor }, forEver),
    peer.call("never", {}, forEver),
    repeat(() => peer.read(new Uint8Array(MIB), remote, forEver)),
    repeat(() => peer.write(region, remote, { notice: 1, ...forEver })),
    repeat(() => peer.call("echo", { sections: [new Uint8Array(MIB)] }, forEver)),
    repeat(() => peer.ping(forEver)),
  ].map((call) => assert.rejects(call, LOST));
  for (let count = 0; count < 3; count++) await once(peer, "notice");
  const closed = closing(peer);
  await Promise.all([child.kill(), ...calls]);
  assert.equal((await closed).code, LOST.code);
}

for (const transport of ["shm", "tcp"]) {
  describe(`a peer that dies on ${transport}`, () => {
    it("costs a listener that connection only, and leaves nothing behind", async (t) => {
      const { address, peers } = await startListener(t);
      const bystander = await dialFor(t, address, { transport });
      await until(() => peers[0], "the bystander");
      const region = regionFor(t, MIB);
      const before = heldResources();
      const child = startNode(t, BUSY_PEER, [transport, address]);
      await killWhileBusy(await until(() => peers[1], "the child"), child, region);
      await assertReturnsTo(before);
      await flush(bystander, peers[0]);
    });

    it("fails a client's calls, and leaves nothing behind", async (t) => {
      const region = regionFor(t, MIB);
      const before = heldResources();
      const child = startNode(t, BUSY_PEER, [transport]);
      const [address] = await child.waitForLine(/.+/);
      await killWhileBusy(await dialFor(t, address, { transport }), child, region);
      await assertReturnsTo(before);
    });
  });
}

it("times out on a peer that is stopped, and carries on when it wakes", async (t) => {
  const { child, waitForLine } = startNode(t, BUSY_PEER, ["tcp"]);
  const peer = await dialFor(t, (await waitForLine(/.+/))[0], { transport: "tcp" });
  const { meta: remote } = await peer.call("lease");
  child.kill("SIGSTOP");
  // More than the socket buffers take, so that part of it is still to be sent when the caller has it back.
  const large = new Uint8Array(16 * MIB).fill(1);
  const soon = { timeoutMs: 100 };
  const calls = [
    peer.call("echo", { sections: [large] }, soon),
    peer.write(large.subarray(0, MIB), remote, soon),
  ];
  await Promise.all(calls.map((call) => assert.rejects(call, coded("ERR_TIMEOUT"))));
  large.fill(2);
  child.kill("SIGCONT");
  await peer.call("echo");
  await until(() => peer.stats().received.data === large.length, "the reply, which shows a good checksum");
  await peer.read(large, remote, { lengths: [MIB] });
  assert.ok(large.subarray(0, MIB).every((byte) => byte === 1));
});
