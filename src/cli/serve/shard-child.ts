// What a parent and a shard's process say to each other.
import { Child } from "../child.js";
import type { LogLevel } from "../log.js";
import type { ShardSettings } from "./plan.js";

export interface StartRequest {
  settings: ShardSettings;
  logLevel: LogLevel;
}

export interface PeersRequest {
  peers: string[];
}

/** The reply to either request. */
export interface ShardAddresses {
  address: string;
  metricsAddress: string | undefined;
}

export type ShardChild = Child<StartRequest | PeersRequest, ShardAddresses>;

export function forkShard(shard: number): ShardChild {
  return new Child(new URL("./shard-main.js", import.meta.url), `shard-${shard}`);
}
