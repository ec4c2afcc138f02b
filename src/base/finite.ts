import { core } from "./native.js";

/** The index of the first NaN or infinity, or -1. */
export function findNonFinite(values: Float32Array): number {
  if (core().allFinite(values.length, values, 0)) return -1;
  return values.findIndex((value) => !Number.isFinite(value));
}
