import { formatAddress, parseAddress } from "../../base/address.js";
import type { Logger } from "../../base/logger.js";
import { wrongCall } from "../failure.js";
import type { LogLevel } from "../log.js";
import { hasPort } from "../parsers.js";
import { untilAborted } from "../signals.js";
import { type ShardSettings, shardDirectory, withPort } from "./plan.js";
import { SupervisedShard } from "./supervised-shard.js";

const MAX_PORT = 65_535;

export interface Supervision {
  settings: ShardSettings;
  shards: number;
  logLevel: LogLevel;
  logger: Logger;
  stop: AbortSignal;
  /** Gets shard 0's address once every shard serves. */
  onReady(address: string): void;
}

/** Runs a process for each shard until `stop`, or until one of them cannot start. */
export async function superviseShards(supervision: Supervision): Promise<void> {
  const { settings, shards, logLevel, logger, stop } = supervision;
  const everySettings = Array.from({ length: shards }, (_, shard) => settingsOfShard(settings, shard));
  const members = everySettings.map((own, shard) => new SupervisedShard(shard, own, logLevel, logger));
  const stopAll = () => Promise.all(members.map((member) => member.stop()));
  try {
    await Promise.race([untilAborted(stop), runMembers(members, supervision)]);
  } catch (error) {
    await stopAll();
    throw error;
  }
  const failure = (await stopAll()).find((error) => error !== undefined);
  if (failure) throw failure;
}

async function runMembers(members: SupervisedShard[], { settings, onReady }: Supervision): Promise<void> {
  const addresses = await Promise.all(members.map((member) => member.start()));
  const peers = addresses.map((address, shard) => advertisedAddress(address, shard, settings.advertise));
  await Promise.all(members.map((member) => member.setPeers(peers)));
  onReady(addresses[0] as string);
  await Promise.all(members.map((member) => member.keepRunning()));
}

function settingsOfShard(settings: ShardSettings, shard: number): ShardSettings {
  const { listen, metrics, data } = settings;
  return {
    ...settings,
    shard,
    listen: addressOfShard(listen, shard, "--listen"),
    metrics: metrics && addressOfShard(metrics, shard, "--metrics"),
    data: data && shardDirectory(data, shard),
    advertise: undefined, // The list of peers carries it.
  };
}

/** Ports are consecutive, and port 0 stays 0. */
function addressOfShard(first: string, shard: number, flag: string): string {
  const { host, port } = parseAddress(first);
  if (port === 0) return first;
  if (port + shard > MAX_PORT) {
    throw wrongCall(`${flag} ${first} leaves no port for shard ${shard}`, "Start from a lower port.");
  }
  return formatAddress({ host, port: port + shard });
}

function advertisedAddress(listening: string, shard: number, advertise: string | undefined): string {
  if (advertise !== undefined && hasPort(advertise)) return addressOfShard(advertise, shard, "--advertise");
  return withPort(advertise, listening) ?? listening;
}
