// What tests of tables share: rows to write, and checks of what comes back.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { RowlaneError } from "../../dist/index.js";

export const IS_SANITIZED = process.env.ROWLANE_SANITIZED === "1";

export function readVectors(name) {
  return JSON.parse(readFileSync(new URL(`../fixtures/vectors/${name}.json`, import.meta.url), "utf8"));
}

export function floats(...values) {
  return Float32Array.from(values);
}

export function keyRange(count, first = 0) {
  const keys = new BigUint64Array(count);
  const words = new Uint32Array(keys.buffer);
  for (let index = 0; index < count; index++) words[2 * index] = first + index;
  return keys;
}

/** Every float differs from its neighbours and is exact, so that a misplaced row or column shows. */
export function countingRows(count, dim, first = 0) {
  const rows = new Float32Array(count * dim);
  for (let at = 0; at < rows.length; at++) rows[at] = (first * dim + at) % 2 ** 24;
  return rows;
}

export function randomRows(random, count, dim) {
  return Float32Array.from({ length: count * dim }, () => random.float() * 2 - 1);
}

export function bytesOf(array) {
  return Buffer.from(array.buffer, array.byteOffset, array.byteLength);
}

/** Compares bits, and names the first difference instead of printing both arrays. */
export function assertSameBits(actual, expected, what = "the arrays") {
  assert.equal(actual.length, expected.length, `${what}: lengths differ`);
  if (bytesOf(actual).equals(bytesOf(expected))) return;
  const at = actual.findIndex((value, index) => !Object.is(value, expected[index]));
  assert.fail(`${what}: element ${at} is ${actual[at]}, not ${expected[at]}`);
}

export function assertClose(actual, expected, tolerance) {
  assert.equal(actual.length, expected.length);
  const at = actual.findIndex((value, index) => !(Math.abs(value - expected[index]) <= tolerance));
  assert.equal(at, -1, `Element ${at} is ${actual[at]}, not ${expected[at]}`);
}

/** Gives the error. It must say what to do, and carry `outcome` only if one is expected. */
export async function assertFails(promise, code, { message = /./, outcome } = {}) {
  const error = await promise.then(
    () => assert.fail(`The call succeeded instead of failing with ${code}`),
    (thrown) => thrown,
  );
  assert.ok(error instanceof RowlaneError, `Not a RowlaneError: ${error?.stack}`);
  assert.equal(error.code, code, error.message);
  assert.match(error.message, message);
  assert.ok(error.remedy.length > 0 && error.message.endsWith(error.remedy));
  assert.equal(error.outcome, outcome);
  return error;
}

/** A scan's rows by key. No key may come twice. */
export async function rowsByKey(batches, dim) {
  const rows = new Map();
  for await (const { keys, values } of batches) {
    assert.equal(values.length, keys.length * dim);
    keys.forEach((key, index) => {
      assert.ok(!rows.has(key), `Key ${key} came twice`);
      rows.set(key, values.subarray(index * dim, (index + 1) * dim));
    });
  }
  return rows;
}

/** The vectors name their fields in snake case. */
export function camelCased(fields) {
  const rename = (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
  return Object.fromEntries(Object.entries(fields).map(([name, value]) => [rename(name), value]));
}
