// Payloads, sizes and routing, against RecStore's own output.
import assert from "node:assert/strict";
import { test } from "node:test";
import { alignUp, dataViewOf } from "../../dist/base/bytes.js";
import {
  COMMIT_HEADER_BYTES,
  readCommitHeader,
  writeCommitHeader,
} from "../../dist/protocol/commit-header.js";
import { flatPayloadBytes, itemsWithin } from "../../dist/protocol/ops.js";
import { gather, packFlat, packRowBlock, unpackRowBlock } from "../../dist/protocol/payloads.js";
import { routeKeys } from "../../dist/protocol/routing.js";
import { requestBudgetBytes } from "../../dist/transport/slots/wire.js";
import { bytesOf, camelCased, readVectors } from "../support/tables.js";

const {
  payloads,
  sizes,
  routing,
  gradient_commit_validation: commitValidation,
} = readVectors("slot-protocol");
const ROOM_BYTES = 1024;

function batchOf({ keys, rows = [], row_indices: indices }) {
  const picks = indices ? Uint32Array.from(indices) : null;
  return {
    keys: BigUint64Array.from(keys, BigInt),
    rows: Float32Array.from(rows.flat()),
    selection: { start: 0, count: (picks ?? keys).length, picks },
  };
}

/** `pack(to)` returns how many bytes it wrote. */
function packedHex(pack) {
  const to = Buffer.alloc(ROOM_BYTES, 0xee);
  const length = pack(to);
  assert.ok(
    to.subarray(length).every((byte) => byte === 0xee),
    "It wrote past the payload",
  );
  return to.toString("hex", 0, length);
}

test("a GET's payload is its keys", () => {
  for (const vector of payloads.get_request) {
    const { keys, selection } = batchOf(vector);
    const to = Buffer.alloc(keys.byteLength);
    gather(to, 0, 8, keys, 8, selection);
    assert.equal(to.toString("hex"), vector.hex);
  }
});

test("row blocks pack and unpack, and one without rows is refused", () => {
  for (const vector of [...payloads.put, ...payloads.update]) {
    const { keys, rows, selection } = batchOf(vector);
    assert.equal(
      packedHex((to) => packRowBlock(to, 0, keys, rows, vector.dim, selection)),
      vector.hex,
    );
    const block = Buffer.from(vector.hex, "hex");
    const flat = Buffer.alloc(keys.byteLength + rows.byteLength);
    const unpack = () => unpackRowBlock(block, 0, block.length, vector.dim, flat);
    if (keys.length === 0) assert.throws(unpack, { code: "ERR_BAD_REQUEST" });
    else assert.equal(unpack(), keys.length);
    assert.deepEqual(flat, Buffer.concat([bytesOf(keys), bytesOf(rows)]));
  }
});

test("flat payloads are gathered by index, within their capacity", () => {
  const refusals = { does_not_fit: /do not fit/, index_out_of_range: /outside its array/ };
  for (const vector of [...payloads.update_flat, ...payloads.update_flat_gather]) {
    const { keys, rows, selection } = batchOf(vector);
    const { capacity = ROOM_BYTES, result = "ok" } = vector;
    const pack = () => packedHex((to) => packFlat(to, 0, capacity, keys, rows, vector.dim, selection));
    if (result === "ok") assert.equal(pack(), vector.hex, vector.name);
    else assert.throws(pack, refusals[result], vector.name);
  }
});

test("gradient commits encode and decode", () => {
  for (const vector of payloads.sparse_gradient_commit) {
    const { version: _, runId, step, ...counts } = camelCased(vector.header);
    const header = { ...counts, runId: BigInt(runId), step: Number(step) };
    const { keys, rows, selection } = batchOf(vector);
    const hex = packedHex((to) => {
      writeCommitHeader(dataViewOf(to), 0, header);
      return (
        COMMIT_HEADER_BYTES + packFlat(to, COMMIT_HEADER_BYTES, ROOM_BYTES, keys, rows, header.dim, selection)
      );
    });
    assert.equal(hex, vector.hex, vector.name);
    assert.deepEqual(readCommitHeader(dataViewOf(Buffer.from(hex, "hex"))), header);
  }
});

test("gradient commits are validated", () => {
  for (const { name, result, hex } of commitValidation) {
    const read = () => readCommitHeader(dataViewOf(Buffer.from(hex, "hex")));
    if (result === "ok") assert.equal(read().runId, 1n, name);
    else assert.throws(read, { code: "ERR_BAD_REQUEST" }, name);
  }
});

test("sizes and budgets", () => {
  for (const { value, result } of sizes.align64) assert.equal(alignUp(value, 64), result);
  for (const { valueSize, mtuBytes, responseMtu, result } of sizes.get_keys_per_rpc.map(camelCased))
    assert.equal(itemsWithin(mtuBytes * responseMtu, valueSize), result);
  for (const { requestSlotBytes, result } of sizes.put_payload_budget.map(camelCased))
    assert.equal(requestBudgetBytes(requestSlotBytes), result);
  for (const { keyCount, dim, result } of sizes.flat_payload_bytes.map(camelCased)) {
    // A size within a rounding of 2^64 counts as too large. Both counts are 32 bits on the wire.
    const expected = Number.isSafeInteger(Number(result)) ? Number(result) : 0;
    assert.equal(flatPayloadBytes(Number(keyCount), Number(dim)), expected);
  }
});

test("keys are routed by CityHash or by their remainder, and keep their order", () => {
  const keys = BigUint64Array.from(routing, ({ key }) => BigInt(key));
  const expectations = [
    ...[2, 3, 8].map((shards) => ["city", shards, (route) => route.city_hash[shards]]),
    ...[2, 3, 8].map((shards) => ["mod", shards, (route) => route.simple_mod[shards]]),
    ["city", 251, (route) => Number(BigInt(route.hash) % 251n)],
  ];
  for (const [hash, shards, shardOf] of expectations) {
    const positionsOn = (shard) => routing.flatMap((route, at) => (shardOf(route) === shard ? at : []));
    assert.deepEqual(
      routeKeys(keys, shards, hash).map(({ picks }) => [...picks]),
      Array.from({ length: shards }, (_, shard) => positionsOn(shard)),
    );
  }
});
