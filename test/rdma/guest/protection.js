// The public API checks an access before it posts it. These cases go beneath that, to the device's own checks.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { silentLogger } from "../../../dist/base/logger.js";
import { Endpoint } from "../../../dist/transport/fabrics/rdma/endpoint.js";
import { RdmaFabric } from "../../../dist/transport/fabrics/rdma/rdma-fabric.js";
import { localMemoryOf } from "../../../dist/transport/memory/local-memory.js";
import { resolveSettings } from "../../../dist/transport/settings.js";
import { assertSameBytes, KIB, regionOf } from "./support.js";

const BYTES = 4 * KIB;

/** The owner's fabric and the user's, joined by one queue pair. */
async function connectFabrics(t) {
  const ends = ["rxe0", "rxe1"].map((device) => {
    const { rdma } = resolveSettings({ rdma: { device, qpPerTransfer: 1 } });
    const endpoint = new Endpoint(rdma, "127.0.0.1", undefined, silentLogger);
    return { endpoint, pair: endpoint.addPair() };
  });
  const connecting = ends.map(async ({ endpoint, pair }, index) => {
    const other = ends[1 - index];
    const { address, packetSequence } = other.endpoint;
    await endpoint.connect(pair, other.pair.number, { gid: address.gid, lid: 0, address, packetSequence });
    const fabric = new RdmaFabric(endpoint);
    t.after(() => fabric.close());
    return fabric;
  });
  return Promise.all(connecting);
}

/** Writes ones, and resolves with the failure, if there is one. */
async function write(fabric, key, remoteOffset) {
  const local = localMemoryOf(new Uint8Array(BYTES).fill(1));
  const pieces = [{ localOffset: 0, remoteOffset, byteLength: BYTES }];
  const batch = { operation: "write", local, remote: await fabric.attach(key), pieces, byteLength: BYTES };
  return new Promise((done) => {
    fabric.listen({ onFailure: done });
    fabric.post(0, { ...batch, isAbandoned: false, done });
  });
}

describe("the device", () => {
  const cases = [
    { name: "lets through a write inside a writable grant", isAllowed: true },
    { name: "refuses a write that runs past its grant", offset: 1 },
    { name: "refuses a write to a grant for reading", writable: false },
    { name: "refuses a key that was granted on another connection", isForeign: true },
  ];
  for (const { name, isAllowed, isForeign, offset = 0, writable = true } of cases) {
    test(name, async (t) => {
      const [owner, user] = await connectFabrics(t);
      const { region, bytes } = regionOf(t, BYTES);
      const { key } = (isForeign ? (await connectFabrics(t))[0] : owner).expose(region, writable);
      const failure = await write(user, key, offset);
      assert.equal(failure?.code, isAllowed ? undefined : "ERR_REGION_REVOKED");
      assertSameBytes(bytes, Buffer.alloc(BYTES, isAllowed ? 1 : 0));
    });
  }
});
