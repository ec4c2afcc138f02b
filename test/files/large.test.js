import assert from "node:assert/strict";
import { closeSync, openSync, statSync, truncateSync, writeSync } from "node:fs";
import { describe, it } from "node:test";
import { runCli } from "../support/cli.js";
import { startCluster } from "../support/cluster.js";
import { fileWith, npy } from "../support/files.js";
import { assertSameBits, countingRows } from "../support/tables.js";

const DIM = 128;
/** Just past 2 GiB, where a signed 32-bit offset would wrap. */
const ROWS = 2 ** 22 + 1000;
const MAX_PEAK_BYTES = 300e6;
// Not getrusage, whose peak starts from the parent's.
const REPORT_PEAK = `import { readFileSync } from "node:fs";
  process.on("exit", () => console.error(readFileSync("/proc/self/status", "utf8")));`;

/** Zeros that take no disk space, but for the marked rows. */
function largeFile(markedRows) {
  const path = fileWith(npy({ shape: [ROWS, DIM] }, new Float32Array(0)));
  const headerBytes = statSync(path).size;
  const offsetOf = (row) => headerBytes + row * DIM * 4;
  truncateSync(path, offsetOf(ROWS));
  const fd = openSync(path, "r+");
  for (const [index, row] of markedRows.entries())
    writeSync(fd, countingRows(1, DIM, index), 0, DIM * 4, offsetOf(row));
  closeSync(fd);
  return path;
}

describe("a 2 GB .npy", () => {
  it("imports with the importing process under 300 MB", async (t) => {
    const markedRows = [0, 1_234_567, 2 ** 22 - 1, 2 ** 22, ROWS - 1];
    const cluster = await startCluster(t, { shards: 2, processes: true });
    const nodeArgs = ["--import", `data:text/javascript,${encodeURIComponent(REPORT_PEAK)}`];
    const args = ["import", "t", largeFile(markedRows), "--server", cluster.address];
    const { code, stderr } = await runCli(t, args, { nodeArgs });
    assert.equal(code, 0, stderr);
    const peakBytes = 1024 * Number(/VmHWM:\s+(\d+) kB/.exec(stderr)[1]);
    t.diagnostic(`peak resident memory: ${Math.round(peakBytes / 1e6)} MB`);
    assert.ok(peakBytes < MAX_PEAK_BYTES, `${peakBytes} bytes`);

    const table = await (await cluster.connect()).table("t");
    assert.equal((await table.stats()).rows, ROWS);
    assertSameBits((await table.get(markedRows)).values, countingRows(markedRows.length, DIM));
  });
});
