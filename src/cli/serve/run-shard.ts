import type { Server } from "../../index.js";
import { createLogger, type LogLevel } from "../log.js";
import { untilAborted } from "../signals.js";
import type { ShardSettings } from "./plan.js";

export interface ShardRun {
  settings: ShardSettings;
  logLevel: LogLevel;
  stop: AbortSignal;
  onReady(server: Server): void;
}

/** Serves one shard in this process until `stop`, then drains. Throws if it cannot start or go on. */
export async function runShard({ settings, logLevel, stop, onReady }: ShardRun): Promise<void> {
  const { serve } = await import("../../index.js");
  const logger = await createLogger(logLevel, { pid: process.pid });
  // A start may wait long for etcd or a large recovery, and has nothing to drain yet.
  const quit = (): never => process.exit(0);
  if (stop.aborted) quit();
  stop.addEventListener("abort", quit);
  const server = await serve({ ...settings, logger }).finally(() => stop.removeEventListener("abort", quit));
  const { shard, address, metricsAddress } = server;
  logger.info({ shard, address, metricsAddress }, "shard ready");
  onReady(server);

  await Promise.race([untilAborted(stop), server.closed]);
  await server.close();
  const failure = await server.closed;
  if (failure) throw failure;
}
