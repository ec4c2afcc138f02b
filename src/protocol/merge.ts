// Merges a batch's repeated keys. Distinct keys keep the order in which they first appear.
import { bytesOf } from "../base/bytes.js";
import { core } from "../base/native.js";
import { borrowFloats } from "../base/spare-memory.js";
import { gather, type Keys, scatter } from "./payloads.js";
import { FLOAT_BYTES, KEY_BYTES } from "./table-spec.js";

export interface RowBatch {
  keys: Keys;
  rows: Float32Array;
}

/** Where each key's gradient is, and what it is multiplied by, when that is not simply its own row. */
export interface GradientSources {
  picks: Uint32Array;
  weights: Float32Array | null;
}

const SCRATCH_KEYS = 16_384;
const scratch = new Uint32Array(SCRATCH_KEYS);

/** `groups` is valid until the next call. */
function group(keys: Keys): { groups: Uint32Array; distinct: number } {
  const groups = keys.length <= SCRATCH_KEYS ? scratch : new Uint32Array(keys.length);
  return { groups, distinct: core().groupKeys(keys.length, keys, groups) };
}

function distinctKeys(keys: Keys, groups: Uint32Array, distinct: number): BigUint64Array {
  const merged = new BigUint64Array(distinct);
  scatter(merged, KEY_BYTES, { start: 0, count: keys.length, picks: groups }, bytesOf(keys), 0);
  return merged;
}

export function keepLastRows(batch: RowBatch, dim: number): RowBatch {
  const { keys, rows } = batch;
  const { groups, distinct } = group(keys);
  if (distinct === keys.length) return batch;
  const lastPositions = new Uint32Array(distinct);
  for (let position = 0; position < keys.length; position++)
    lastPositions[groups[position] as number] = position;
  const rowBytes = dim * FLOAT_BYTES;
  const kept = borrowFloats(distinct * dim);
  gather(bytesOf(kept), 0, rowBytes, rows, rowBytes, { start: 0, count: distinct, picks: lastPositions });
  return { keys: distinctKeys(keys, groups, distinct), rows: kept };
}

/** Adds in float32, in the order given. */
export function sumGradients(batch: RowBatch, dim: number, sources?: GradientSources): RowBatch {
  const { keys, rows } = batch;
  const { groups, distinct } = group(keys);
  if (distinct === keys.length && !sources) return batch;
  const rowBytes = dim * FLOAT_BYTES;
  // Negative zero is the one value that leaves every addend as it is, zeros' signs included.
  const sums = borrowFloats(distinct * dim).fill(-0);
  core().addRows(
    keys.length,
    rowBytes,
    sums,
    0,
    rowBytes,
    groups,
    rows,
    0,
    rowBytes,
    sources?.picks ?? null,
    sources?.weights ?? null,
  );
  return { keys: distinctKeys(keys, groups, distinct), rows: sums };
}
