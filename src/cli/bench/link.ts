import { randomFillSync } from "node:crypto";
import { formatBytes } from "../../base/bytes.js";
import { RowlaneError } from "../../base/errors.js";
import { allocate, dial, type Peer } from "../../transport/index.js";
import { Child } from "../child.js";
import type { ClientFlags } from "../client-command.js";
import { wrongCall } from "../failure.js";
import { createLogger } from "../log.js";
import { alignColumns, formatNumber, printListening, printResult } from "../output.js";
import { stopSignal } from "../signals.js";
import { transportChoicesOf } from "../transport-settings.js";
import { LEASE, MAX_SWEEP_BYTES, runLinkTarget, SINK, type TargetSettings } from "./link-target.js";
import { type Measurement, measure } from "./measure.js";

const DEFAULT_SECONDS = 0.1;
const SIZE_STEP = 4;
const HEADINGS = ["OPERATION", "SIZE", "MB/S", "CALLS/S", "P50 µs", "P99 µs"];

export interface LinkBenchFlags extends ClientFlags {
  seconds?: number;
  inFlight: number;
  maxSize: number;
  insecure?: boolean;
}

/** Rates are with `inFlight` calls at a time, and latencies with one. */
interface Result extends Measurement {
  operation: string;
  sizeBytes: number;
  bytesPerSecond: number;
}

export function listenForBench(address: string, flags: LinkBenchFlags): Promise<void> {
  return runLinkTarget(targetSettings(address, flags), stopSignal(), printListening);
}

export async function benchLink(target: string | undefined, flags: LinkBenchFlags): Promise<void> {
  if (flags.maxSize > MAX_SWEEP_BYTES) {
    throw wrongCall(`--max-size is over ${formatBytes(MAX_SWEEP_BYTES)}`, "Give a smaller size.");
  }
  if (target !== undefined) return benchAddress(target, flags);
  const program = new URL("./link-main.js", import.meta.url);
  const child = new Child<TargetSettings, { address: string }>(program, "bench-link");
  try {
    const { address } = await child.demand(targetSettings("127.0.0.1:0", flags));
    await benchAddress(address, flags);
  } finally {
    await child.stop();
  }
}

function targetSettings(address: string, flags: LinkBenchFlags): TargetSettings {
  return { address, choices: transportChoicesOf(flags), insecure: flags.insecure, logLevel: flags.logLevel };
}

async function benchAddress(address: string, flags: LinkBenchFlags): Promise<void> {
  const { inFlight, timeoutMs } = flags;
  const logger = await createLogger(flags.logLevel);
  const peer = await dial(address, { ...transportChoicesOf(flags), timeoutMs, logger });
  const results = await sweep(peer, flags).finally(() => peer.close());
  const { transport } = peer.info;
  printResult(flags, { address, transport, inFlight, results }, () => [
    `${address} over ${transport}; rates with ${inFlight} in flight, latencies with 1`,
    ...alignColumns([HEADINGS, ...results.map(cellsOf)]),
  ]);
}

async function sweep(
  peer: Peer,
  { maxSize, inFlight, seconds = DEFAULT_SECONDS }: LinkBenchFlags,
): Promise<Result[]> {
  const stop = stopSignal();
  const remote = await leaseRegion(peer, maxSize);
  const region = allocate(maxSize);
  await checkRoundTrip(peer, region.view(Uint8Array), remote);
  const operations = {
    write: (local: Uint8Array) => peer.write(local, remote),
    read: (local: Uint8Array) => peer.read(local, remote),
    send: (local: Uint8Array) => peer.send(SINK, { sections: [local] }),
  };

  const results: Result[] = [];
  for (const [operation, move] of Object.entries(operations)) {
    // Otherwise the first size would measure the compiler.
    const smallest = region.view(Uint8Array, 0, 1);
    await measure({ seconds, inFlight, stop }, () => move(smallest));
    for (const sizeBytes of sizesUpTo(maxSize)) {
      const local = region.view(Uint8Array, 0, sizeBytes);
      const { p50Us, p99Us } = await measure({ seconds, inFlight: 1, stop }, () => move(local));
      const { callsPerSecond } = await measure({ seconds, inFlight, stop }, () => move(local));
      const bytesPerSecond = callsPerSecond * sizeBytes;
      results.push({ operation, sizeBytes, bytesPerSecond, callsPerSecond, p50Us, p99Us });
    }
  }
  region.release();
  return results;
}

async function leaseRegion(peer: Peer, sizeBytes: number): Promise<unknown> {
  try {
    return (await peer.call(LEASE, { meta: { sizeBytes } })).meta;
  } catch (cause) {
    if (!(cause instanceof RowlaneError) || cause.code !== "ERR_NO_HANDLER") throw cause;
    throw new RowlaneError(
      "ERR_INCOMPATIBLE_PEER",
      `${peer.info.address} is not the end of a link benchmark`,
      {
        remedy:
          "Run `rowlane bench --link --listen HOST:PORT` there, or leave out --link to measure a server.",
        cause,
      },
    );
  }
}

/** Figures from a link that alters bytes would mean nothing. */
async function checkRoundTrip(peer: Peer, local: Uint8Array, remote: unknown): Promise<void> {
  const written = Buffer.from(randomFillSync(local));
  await peer.write(local, remote);
  await peer.read(local.fill(0), remote);
  if (!written.equals(local)) {
    throw new RowlaneError("ERR_CHECKSUM", "The bytes read back differ from those written", {
      remedy: "Check the memory of both hosts and the network between them.",
    });
  }
}

function sizesUpTo(maxBytes: number): number[] {
  const sizes: number[] = [];
  for (let sizeBytes = SIZE_STEP; sizeBytes < maxBytes; sizeBytes *= SIZE_STEP) sizes.push(sizeBytes);
  return [...sizes, maxBytes];
}

function cellsOf({ operation, sizeBytes, bytesPerSecond, callsPerSecond, p50Us, p99Us }: Result): string[] {
  const rates = [formatNumber(bytesPerSecond / 1e6, 1), formatNumber(callsPerSecond)];
  return [operation, formatBytes(sizeBytes), ...rates, formatNumber(p50Us, 1), formatNumber(p99Us, 1)];
}
