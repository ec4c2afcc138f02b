import { parseAddress } from "../base/address.js";
import { RowlaneError } from "../base/errors.js";

/** Where each shard of a cluster listens. */
export interface ShardMap {
  readonly shards: number;
  /** The last known address, which may be one where nothing listens any more. */
  addressOf(shard: number): string | undefined;
  /** Calls `listener` whenever a shard gets an address that differs from its last. */
  onChange(listener: (shard: number) => void): void;
  close(): Promise<void>;
}

/** A map that never changes: shard N is at `addresses[N]`. */
export function staticShardMap(addresses: readonly string[]): ShardMap {
  if (addresses.length === 0) {
    throw new RowlaneError("ERR_INVALID_OPTION", "The list of shard addresses is empty");
  }
  const fixedAddresses = [...addresses];
  for (const address of fixedAddresses) parseAddress(address);
  return {
    shards: fixedAddresses.length,
    addressOf: (shard) => fixedAddresses[shard],
    onChange() {},
    async close() {},
  };
}
