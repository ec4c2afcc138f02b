import { performance } from "node:perf_hooks";
import { RowlaneError } from "../base/errors.js";
import { validate } from "../base/validate.js";
import { Connection } from "./connection.js";
import { type BrpcHandshake, type DialOptions, dialOptionsSchema, reach } from "./dial.js";
import type { ConnectionInfo } from "./handshake/info.js";
import { resolveSettings, type TransportSettings } from "./settings.js";

const MAX_SAMPLES = 2001;
const SAMPLING_MS = 100;

export interface PingReport extends Omit<ConnectionInfo, "checksums" | "maxMessageBytes"> {
  peer: "rowlane" | "brpc";
  /** The median, over the fabric. Null for brpc, with which only the handshake is shared. */
  roundTripUs: number | null;
}

function reportBrpc(
  address: string,
  { rdma, rdmaFailure }: BrpcHandshake,
  { transports }: TransportSettings,
): PingReport {
  const fallbackReason = rdmaFailure && transports.includes("rdma") ? `rdma: ${rdmaFailure.message}` : null;
  if (rdmaFailure && !transports.includes("tcp")) {
    const problem = `${address} is a brpc server, and no transport that was asked for works with it: ${rdmaFailure.problem}`;
    throw new RowlaneError("ERR_TRANSPORT_UNAVAILABLE", problem, { cause: rdmaFailure });
  }
  const transport = rdmaFailure ? "tcp" : "rdma";
  return {
    address,
    peer: "brpc",
    transport,
    fallbackReason,
    ...rdma,
    protocolVersion: null,
    roundTripUs: null,
  };
}

async function medianRoundTripUs(connection: Connection, signal: AbortSignal | undefined): Promise<number> {
  const samplesMs: number[] = [];
  const endMs = performance.now() + SAMPLING_MS;
  do {
    const startMs = performance.now();
    await connection.ping({ signal });
    samplesMs.push(performance.now() - startMs);
  } while (samplesMs.length < MAX_SAMPLES && performance.now() < endMs);
  const medianMs = samplesMs.sort((a, b) => a - b)[samplesMs.length >> 1] as number;
  return Math.round(medianMs * 100_000) / 100;
}

/** Connects, reports what was negotiated, and disconnects. It also takes a plain brpc server. */
export async function ping(address: string, options: DialOptions = {}): Promise<PingReport> {
  const given = validate(dialOptionsSchema, options, "ERR_INVALID_OPTION", "ping options");
  const settings = resolveSettings(given);
  const reached = await reach(address, settings, undefined, given.signal);
  if (!(reached instanceof Connection)) return reportBrpc(address, reached, settings);
  try {
    reached.start();
    const { checksums: _checksums, maxMessageBytes: _maxMessageBytes, ...info } = reached.info;
    return { ...info, peer: "rowlane", roundTripUs: await medianRoundTripUs(reached, given.signal) };
  } finally {
    await reached.close();
  }
}
