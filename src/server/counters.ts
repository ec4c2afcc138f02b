import { performance } from "node:perf_hooks";
import { OP } from "../protocol/ops.js";
import { LATENCY_BOUNDS_SECONDS, type OpStats } from "./stats.js";

/** Reading the clock twice would be a good part of a one-row request. */
const SAMPLE_EVERY = 64;

function emptyStats(): OpStats {
  const latencyCounts = new Array<number>(LATENCY_BOUNDS_SECONDS.length + 1).fill(0);
  return { requests: 0, errors: 0, rows: 0, latencyCounts, latencySumSeconds: 0 };
}

/** Plain counts that requests add to, and that are read only when someone asks. */
export class Counters {
  readonly ops: Record<string, OpStats> = { unknown: emptyStats() };
  misses = 0;
  fallbacks = 0;
  quarantinedSlots = 0;
  readonly #byOp: OpStats[] = [];

  constructor() {
    for (const [name, op] of Object.entries(OP)) {
      this.#byOp[op] = emptyStats();
      this.ops[name] = this.#byOp[op];
    }
  }

  of(op: number): OpStats {
    return this.#byOp[op] ?? (this.ops.unknown as OpStats);
  }
}

/** Counts a request. Returns the time if it is one of those that are timed, and else 0. */
export function startRequest(stats: OpStats): number {
  return stats.requests++ % SAMPLE_EVERY === 0 ? performance.now() : 0;
}

export function finishRequest(stats: OpStats, startMs: number): void {
  if (startMs === 0) return;
  const seconds = (performance.now() - startMs) / 1000;
  const index = LATENCY_BOUNDS_SECONDS.findIndex((bound) => seconds <= bound);
  const bucket = index < 0 ? LATENCY_BOUNDS_SECONDS.length : index;
  stats.latencyCounts[bucket] = (stats.latencyCounts[bucket] ?? 0) + 1;
  stats.latencySumSeconds += seconds;
}
