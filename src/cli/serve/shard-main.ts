// The program of a supervised shard.
import type { Server } from "../../index.js";
import { replyToParent, runAsChild } from "../child.js";
import { stopSignal } from "../signals.js";
import { runShard } from "./run-shard.js";
import type { PeersRequest, ShardAddresses, StartRequest } from "./shard-child.js";

function onReady(server: Server): void {
  const addresses: ShardAddresses = { address: server.address, metricsAddress: server.metricsAddress };
  process.on("message", ({ peers }: PeersRequest) => {
    server.setPeers(peers);
    replyToParent(addresses);
  });
  replyToParent(addresses);
}

const stop = stopSignal();
await runAsChild((request: StartRequest) => runShard({ ...request, stop, onReady }));
