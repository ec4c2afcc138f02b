import assert from "node:assert/strict";
import { tableConformance } from "../../client/conformance.js";
import { startCluster } from "../../support/cluster.js";
import { PATIENCE_MS } from "../../support/process.js";
import { transportConformance } from "../../transport/conformance.js";
import { MIB, onDevice } from "./support.js";

// A pool is locked whole, and the guest is slow to clear the default's 64 MiB.
const poolBytes = 8 * MIB;
const listenOptions = onDevice("rxe0", { handshakeTimeoutMs: PATIENCE_MS, poolBytes });

transportConformance({
  name: "rdma",
  listenOptions,
  connectOptions: onDevice("rxe1", { poolBytes }),
  maxMessageBytes: 2 * MIB,
});

tableConformance({
  name: "tables over rdma, 2 shards",
  scale: 0.01,
  async openClient(t) {
    const cluster = await startCluster(t, { shards: 2, ...listenOptions, timeoutMs: undefined });
    const client = await cluster.connect(onDevice("rxe1"));
    assert.deepEqual(
      client.connections.map(({ transport, device }) => `${transport} on ${device}`),
      ["rdma on rxe1", "rdma on rxe1"],
    );
    return client;
  },
});
