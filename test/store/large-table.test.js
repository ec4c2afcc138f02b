import assert from "node:assert/strict";
import { freemem } from "node:os";
import { test } from "node:test";
import { open } from "../../dist/index.js";
import { assertSameBits, IS_SANITIZED, keyRange } from "../support/tables.js";

const GIB = 2 ** 30;
const DIM = 16_384;
const BATCH_ROWS = 64;
const BYTES = IS_SANITIZED ? GIB / 8 : 4 * GIB;
const ROWS = BYTES / (4 * DIM) + 2 * BATCH_ROWS;
const skip = freemem() < BYTES + GIB / 2 && `it needs ${BYTES / GIB + 0.5} GiB of free memory`;

/** Marks both ends of each row with its key. */
function mark(rows, firstKey) {
  for (let row = 0; row < BATCH_ROWS; row++) {
    rows[row * DIM] = firstKey + row;
    rows[(row + 1) * DIM - 1] = -1 - firstKey - row;
  }
  return rows;
}

test(`a table grows past ${BYTES / GIB} GiB, outside the V8 heap`, { skip }, async (t) => {
  const client = await open();
  t.after(() => client.close());
  const table = await client.createTable("items", { dim: DIM, optimizer: { learningRate: 1 } });
  const rows = new Float32Array(BATCH_ROWS * DIM).fill(0.5);
  for (let first = 0; first < ROWS; first += BATCH_ROWS)
    await table.put(keyRange(BATCH_ROWS, first), mark(rows, first));
  const stats = await table.stats();
  assert.equal(stats.rows, ROWS);
  assert.ok(stats.bytes > BYTES);
  assert.ok(process.memoryUsage().heapTotal < GIB / 8);

  const last = ROWS - BATCH_ROWS;
  await table.update(keyRange(BATCH_ROWS, last), mark(rows, last));
  assertSameBits((await table.get(keyRange(BATCH_ROWS, last))).values, new Float32Array(rows.length));
  // The first rows are where an offset that wrapped at 32 bits would have put the last.
  const middle = Array.from({ length: 30 }, (_, index) => Math.floor((index * last) / 30));
  for (const first of [...middle, BATCH_ROWS, last - BATCH_ROWS])
    assertSameBits(
      (await table.get(keyRange(BATCH_ROWS, first))).values,
      mark(rows, first),
      `from key ${first}`,
    );
});
