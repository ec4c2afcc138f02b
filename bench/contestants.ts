import type { Table } from "rowlane";
import { type Contestant, drive, timeEach } from "./measure.js";
import { checkRows, expectedValue, prepareKeys, type Workload } from "./workload.js";

/** Turns a call's keys, ahead of the clock, into the function that fetches them into an array. */
export type Reader = (keys: BigUint64Array) => (into: Float32Array) => Promise<unknown>;
/** Likewise for a call that writes. */
export type Writer = (keys: BigUint64Array) => (rows: Float32Array) => Promise<unknown>;

export function rowlaneReader(table: Table): Reader {
  return (keys) => (into) => table.get(keys, { into });
}

export function rowlaneUpdater(table: Table): Writer {
  return (keys) => (gradients) => table.update(keys, gradients);
}

/**
 * Runs the workload's calls, each round going on where the last stopped, and gives millions of rows a second.
 * `afterRound` sees each caller's last call.
 */
function contestant(
  workload: Workload,
  prepare: Reader,
  seed: number,
  afterRound: (keys: BigUint64Array, rows: Float32Array) => void,
): Contestant {
  const { dim, keysPerCall, inFlight } = workload;
  const keys = prepareKeys(workload, seed);
  const calls = keys.map(prepare);
  const arrays = Array.from({ length: inFlight }, () => new Float32Array(keysPerCall * dim).fill(2 ** -10));
  const lastCalls = new Uint32Array(inFlight);
  let next = 0;
  return async (durationMs) => {
    const { callsPerSecond, p50Us, p99Us } = await drive(durationMs, inFlight, (caller) => {
      next = (next + 1) % calls.length;
      lastCalls[caller] = next;
      return (calls[next] as ReturnType<Reader>)(arrays[caller] as Float32Array);
    });
    for (const [caller, rows] of arrays.entries())
      afterRound(keys[lastCalls[caller] as number] as BigUint64Array, rows);
    return { value: (callsPerSecond * keysPerCall) / 1e6, p50Us, p99Us };
  };
}

export function getting(workload: Workload, reader: Reader, seed = 1): Contestant {
  return contestant(workload, reader, seed, (keys, rows) => checkRows(keys, rows, workload.dim));
}

/** Gives the median round trip in microseconds. */
export function gettingOneByOne(workload: Workload, reader: Reader): Contestant {
  const keys = prepareKeys(workload);
  const into = new Float32Array(workload.keysPerCall * workload.dim);
  let next = 0;
  return async (durationMs) => {
    const { p50Us, p99Us } = await timeEach(durationMs, () => {
      next = (next + 1) % keys.length;
      const call = reader((keys[next] as BigUint64Array).slice());
      return () => call(into);
    });
    checkRows(keys[next] as BigUint64Array, into, workload.dim);
    return { value: p50Us, p50Us, p99Us };
  };
}

export function writing(workload: Workload, writer: Writer): Contestant {
  return contestant(workload, writer, 1, () => {});
}

/** The smallest keys have the smallest values, on which a small step shows in float32. */
export async function checkTrained(table: Table): Promise<void> {
  const keys = Array.from({ length: 64 }, (_, key) => key);
  const { values } = await table.get(keys);
  if (!keys.some((key) => (values[key * table.dim] as number) < expectedValue(key, 0)))
    throw new Error("The updates moved no row");
}
