// The end of a link that is measured: it lends memory to write and read, and takes messages.
import { z } from "zod";
import { GIB } from "../../base/bytes.js";
import { validate } from "../../base/validate.js";
import { allocate, listen, type Peer, type Region } from "../../transport/index.js";
import { createLogger, type LogLevel } from "../log.js";
import { untilAborted } from "../signals.js";
import type { TransportChoices } from "../transport-settings.js";

export const MAX_SWEEP_BYTES = GIB;
export const LEASE = "bench.lease";
export const SINK = "bench.sink";

const leaseSchema = z.object({ sizeBytes: z.int().min(1).max(MAX_SWEEP_BYTES) });

export interface TargetSettings {
  address: string;
  choices: TransportChoices;
  insecure: boolean | undefined;
  logLevel: LogLevel;
}

export async function runLinkTarget(
  { address, choices, insecure, logLevel }: TargetSettings,
  stop: AbortSignal,
  onReady: (address: string) => void,
): Promise<void> {
  const logger = await createLogger(logLevel);
  const listener = await listen(address, { ...choices, insecure, logger, onConnection });
  onReady(listener.address);
  await untilAborted(stop);
  await listener.close();
}

function onConnection(peer: Peer): void {
  let region: Region | undefined;
  peer.handle(LEASE, ({ meta }) => {
    const { sizeBytes } = validate(leaseSchema, meta, "ERR_INVALID_ARGUMENT", "lease");
    region?.release();
    region = allocate(sizeBytes);
    return { meta: peer.grant(region, { access: "readwrite" }).descriptor };
  });
  peer.handle(SINK, () => {}, { into: () => [region?.view(Uint8Array)] });
  peer.on("close", () => region?.release());
}
