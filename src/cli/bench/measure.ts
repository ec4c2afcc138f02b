import { createHistogram, performance } from "node:perf_hooks";
import { abortError } from "../../base/deadline.js";

/** The share of a measurement's time that is spent before it, on warming up. */
const WARM_UP_SHARE = 0.2;

export interface Measurement {
  callsPerSecond: number;
  p50Us: number;
  p99Us: number;
}

export interface Load {
  seconds: number;
  inFlight: number;
  stop: AbortSignal;
}

/** `lane` runs from 0 to inFlight - 1, so that concurrent calls can keep to their own buffers. */
type Call = (lane: number) => Promise<unknown>;

export async function measure(load: Load, call: Call): Promise<Measurement> {
  await repeat({ ...load, seconds: load.seconds * WARM_UP_SHARE }, call);
  return repeat(load, call);
}

async function repeat({ seconds, inFlight, stop }: Load, call: Call): Promise<Measurement> {
  const durationsNs = createHistogram();
  const startMs = performance.now();
  const endMs = startMs + seconds * 1000;

  async function runLane(lane: number): Promise<void> {
    let nowMs = performance.now();
    do {
      const calledMs = nowMs;
      await call(lane);
      nowMs = performance.now();
      durationsNs.record(Math.max(1, Math.round((nowMs - calledMs) * 1e6)));
    } while (nowMs < endMs && !stop.aborted);
  }

  await Promise.all(Array.from({ length: inFlight }, (_, lane) => runLane(lane)));
  if (stop.aborted) throw abortError("The benchmark", stop);
  return {
    callsPerSecond: (durationsNs.count * 1000) / (performance.now() - startMs),
    p50Us: durationsNs.percentile(50) / 1000,
    p99Us: durationsNs.percentile(99) / 1000,
  };
}
