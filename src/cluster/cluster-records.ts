// What a cluster keeps in etcd, under /rowlane/<percent-encoded name>/:
//
//   config       { version, shards, hash }   written by the first server
//   claims/<N>   { owner, address? }         under the lease of the server that holds shard N
//   served/<N>   { owner }                   the last server that advertised shard N; outlives its lease
import { z } from "zod";
import { parseAddress } from "../base/address.js";
import { quote, RowlaneError } from "../base/errors.js";
import { validate, validateJson } from "../base/validate.js";
import type { Entry, Listing, Transaction } from "./etcd-client.js";

export interface ClusterConfig {
  shards: number;
  hash: "city" | "mod";
}

/** One server's hold on one shard. `owner` is random, and new each time a server starts. */
export interface Claim {
  shard: number;
  owner: string;
  address: string | undefined;
  leaseId: string;
}

/** What others see of a claim. Junk under a lease still holds the shard, but names nobody. */
export interface Holder {
  owner?: string | undefined;
  address?: string | undefined;
  leaseId: string;
}

export const MAX_SHARDS = 65_536;
const FORMAT_VERSION = 1;
const MAX_NAME_BYTES = 255;

const nameSchema = z
  .string()
  .refine(
    (name) => name !== "" && Buffer.byteLength(name) <= MAX_NAME_BYTES && !/\p{Surrogate}/u.test(name),
    `it must be 1 to ${MAX_NAME_BYTES} bytes of UTF-8`,
  );

export const addressSchema = z.string().refine(canBeDialled, "it must be HOST:PORT, with a port above 0");
export const configSchema = z.object({
  shards: z.int().min(1).max(MAX_SHARDS),
  hash: z.enum(["city", "mod"]),
});
const versionSchema = z.object({ version: z.int().min(1) });
const ownerSchema = z.object({ owner: z.uuid(), address: addressSchema.optional() });

/** Reads one cluster's records out of a listing, trusting none of them, and words the writes to them. */
export class ClusterRecords {
  readonly name: string;
  readonly prefix: string;
  readonly #configKey: string;

  constructor(name: string) {
    this.name = validate(nameSchema, name, "ERR_INVALID_OPTION", "cluster name");
    this.prefix = `/rowlane/${encodeURIComponent(name)}/`;
    this.#configKey = `${this.prefix}config`;
  }

  /** Undefined for a cluster that no server has joined. Throws when the record is unreadable. */
  config(listing: Listing): ClusterConfig | undefined {
    const entry = listing.entries.get(this.#configKey);
    if (entry === undefined) return undefined;
    const subject = `record at the etcd key ${this.#configKey}`;
    const { version } = validateJson(versionSchema, entry.value, "ERR_CLUSTER_UNAVAILABLE", subject);
    if (version > FORMAT_VERSION) {
      throw new RowlaneError("ERR_FORMAT_TOO_NEW", `The ${subject} has format version ${version}`);
    }
    return validateJson(configSchema, entry.value, "ERR_CLUSTER_UNAVAILABLE", subject);
  }

  /** Throws unless the recorded configuration, if there is one, is `ours`. */
  checkConfig(listing: Listing, ours: ClusterConfig): void {
    const recorded = this.config(listing);
    if (recorded === undefined || (recorded.shards === ours.shards && recorded.hash === ours.hash)) return;
    const problem = `Cluster ${quote(this.name)} has ${describe(recorded)}, not ${describe(ours)}`;
    throw new RowlaneError("ERR_WRONG_SHARD", problem, {
      remedy: "Use the cluster's own shard count and hash, or a new cluster name.",
    });
  }

  /** A key without a lease is no server's claim, so it holds nothing. */
  holder(listing: Listing, shard: number): Holder | undefined {
    const entry = listing.entries.get(this.#claimKey(shard));
    if (entry?.leaseId === undefined) return undefined;
    return { ...readOwner(entry), leaseId: entry.leaseId };
  }

  lastServer(listing: Listing, shard: number): { owner: string; revision: string } | undefined {
    const entry = listing.entries.get(this.#servedKey(shard));
    const record = entry && readOwner(entry);
    return record && { owner: record.owner, revision: entry.revision };
  }

  /** Whether `listing` already shows `claim`, in a cluster that clients can find. */
  shows(listing: Listing, claim: Claim): boolean {
    const holder = this.holder(listing, claim.shard);
    return (
      listing.entries.has(this.#configKey) &&
      holder?.owner === claim.owner &&
      holder.leaseId === claim.leaseId &&
      holder.address === claim.address
    );
  }

  /** Writes `claim`, provided that nothing it was decided on has changed since `listing`. */
  claimTransaction(listing: Listing, config: ClusterConfig, claim: Claim): Transaction {
    const { shard, owner, address, leaseId } = claim;
    const keys = [this.#configKey, this.#claimKey(shard), this.#servedKey(shard)];
    const puts: Transaction["puts"] = [
      { key: this.#claimKey(shard), value: JSON.stringify({ owner, address }), leaseId },
    ];
    if (address !== undefined) puts.push({ key: this.#servedKey(shard), value: JSON.stringify({ owner }) });
    if (!listing.entries.has(this.#configKey)) {
      puts.push({ key: this.#configKey, value: JSON.stringify({ version: FORMAT_VERSION, ...config }) });
    }
    return { expected: keys.map((key) => ({ key, entry: listing.entries.get(key) })), puts };
  }

  #claimKey(shard: number): string {
    return `${this.prefix}claims/${shard}`;
  }

  #servedKey(shard: number): string {
    return `${this.prefix}served/${shard}`;
  }
}

/** For messages: where a holder is, as far as anyone knows. */
export function describeHolder(holder: Holder | undefined): string {
  return holder?.address === undefined ? "another server" : `the server at ${holder.address}`;
}

function describe({ shards, hash }: ClusterConfig): string {
  return `shard count ${shards} and hash ${hash}`;
}

function readOwner(entry: Entry): z.output<typeof ownerSchema> | undefined {
  try {
    return ownerSchema.parse(JSON.parse(new TextDecoder().decode(entry.value)));
  } catch {
    return undefined;
  }
}

function canBeDialled(address: string): boolean {
  try {
    return /^[!-~]{1,300}$/.test(address) && parseAddress(address).port > 0;
  } catch {
    return false;
  }
}
