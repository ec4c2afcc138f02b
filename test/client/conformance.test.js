import assert from "node:assert/strict";
import { open } from "../../dist/index.js";
import { startCluster } from "../support/cluster.js";
import { IS_SANITIZED } from "../support/tables.js";
import { tableConformance } from "./conformance.js";

const scale = IS_SANITIZED ? 0.02 : 1;

tableConformance({ name: "tables, embedded", openClient: () => open(), scale });

const SETUPS = [
  { transport: "shm", shards: 1, hash: "city" },
  { transport: "shm", shards: 3, hash: "city" },
  { transport: "tcp", shards: 1, hash: "city" },
  { transport: "tcp", shards: 3, hash: "mod", slots: { count: 2, bytes: 68 * 1024 } },
];

for (const { transport, shards, hash, slots } of SETUPS) {
  tableConformance({
    name: `tables over ${transport}, ${shards} shards by ${hash}${slots ? ", smallest slots" : ""}`,
    scale,
    async openClient(t) {
      // Under the sanitizer, starting a process is slow.
      const cluster = await startCluster(t, { shards, hash, processes: !IS_SANITIZED });
      const client = await cluster.connect({ transport, slots });
      assert.deepEqual(
        client.connections.map((connection) => connection.transport),
        Array(shards).fill(transport),
      );
      return client;
    },
  });
}
