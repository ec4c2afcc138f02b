import type { Table } from "rowlane";

export interface Workload {
  rows: number;
  dim: number;
  keysPerCall: number;
  inFlight: number;
  distribution: "uniform" | "zipf";
}

export const REFERENCE: Workload = {
  rows: 1_000_000,
  dim: 128,
  keysPerCall: 1024,
  inFlight: 4,
  distribution: "uniform",
};
export const ONE_ROW: Workload = { ...REFERENCE, keysPerCall: 1, inFlight: 1 };

/** Enough that the rows asked for do not stay in a cache from one pass to the next. */
const PREPARED_KEYS = 1 << 20;
const MAX_PREPARED_CALLS = 1 << 17;
const FILL_ROWS = 1024;

/** Exact in float32, and different for every row and column. */
export function expectedValue(key: number, column: number): number {
  return (key + 7919 * column) % 2 ** 24;
}

/** The keys of many calls, drawn before the clock starts. The seed is fixed, so all contestants get the same. */
export function prepareKeys({ rows, keysPerCall, distribution }: Workload, seed = 1): BigUint64Array[] {
  let state = seed;
  const uniform = (): number => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return state / 2 ** 32;
  };
  // Zipf's law with exponent 1; the multiplier spreads the popular keys over the table.
  const zipf = (): number => (Math.floor(rows ** uniform()) * 2654435) % rows;
  const draw = distribution === "zipf" ? zipf : (): number => Math.floor(uniform() * rows);
  const calls = Math.min(MAX_PREPARED_CALLS, Math.ceil(PREPARED_KEYS / keysPerCall));
  const all = BigUint64Array.from({ length: calls * keysPerCall }, () => BigInt(draw()));
  return Array.from({ length: calls }, (_, call) =>
    all.subarray(call * keysPerCall, (call + 1) * keysPerCall),
  );
}

/** Every row of the table, in batches whose arrays are reused. */
export function* allRows({ rows, dim }: Workload): Generator<{ keys: BigUint64Array; values: Float32Array }> {
  const keys = new BigUint64Array(FILL_ROWS);
  const values = new Float32Array(FILL_ROWS * dim);
  for (let first = 0; first < rows; first += FILL_ROWS) {
    const count = Math.min(FILL_ROWS, rows - first);
    for (let row = 0; row < count; row++) {
      keys[row] = BigInt(first + row);
      for (let column = 0; column < dim; column++)
        values[row * dim + column] = expectedValue(first + row, column);
    }
    yield { keys: keys.subarray(0, count), values: values.subarray(0, count * dim) };
  }
}

/** Returns the longest that one put took. */
export async function fill(table: Table, workload: Workload): Promise<number> {
  let longestMs = 0;
  for (const { keys, values } of allRows(workload)) {
    const startMs = performance.now();
    await table.put(keys, values);
    longestMs = Math.max(longestMs, performance.now() - startMs);
  }
  return longestMs;
}

export function checkRows(keys: BigUint64Array, values: Float32Array, dim: number): void {
  keys.forEach((key, row) => {
    for (let column = 0; column < dim; column++) {
      const [found, expected] = [values[row * dim + column], expectedValue(Number(key), column)];
      if (found !== expected)
        throw new Error(`Key ${key}, column ${column}: got ${found}, expected ${expected}`);
    }
  });
}
