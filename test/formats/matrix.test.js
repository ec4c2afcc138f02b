import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { gzipSync } from "node:zlib";
import { hashKey } from "../../dist/protocol/hash-key.js";
import {
  asBuffer,
  assertRefused,
  countingFloats,
  fileWith,
  npy,
  readContent,
  safetensors,
} from "../support/files.js";

const VALUES = [1, -2, 0.5, 2 ** -24, -0, 57344];
const FLOAT16 = Uint16Array.of(0x3c00, 0xc000, 0x3800, 0x0001, 0x8000, 0x7b00);
const BFLOAT16 = Uint16Array.of(0x3f80, 0xc000, 0x3f00, 0x3380, 0x8000, 0x4760);
const FLOAT32 = Float32Array.from(VALUES);
const FLOAT64 = Float64Array.from(VALUES);
const TABLE = { dim: 2, keyType: "u64", keys: [0n, 1n, 2n], values: VALUES };
const shape = [3, 2];
const MATRIX = npy({ shape }, FLOAT32);

describe(".npy", () => {
  for (const data of [FLOAT16, FLOAT32, FLOAT64]) {
    for (const byteOrder of "<>") {
      const descr = `${byteOrder}f${data.BYTES_PER_ELEMENT}`;
      const stored = (array) =>
        byteOrder === "<" ? array : asBuffer(array)[`swap${data.BYTES_PER_ELEMENT * 8}`]();
      it(`reads ${descr} in C and Fortran order`, async () => {
        const byColumn = data.constructor.from([0, 2, 4, 1, 3, 5], (index) => data[index]);
        const expected = { format: "npy", ...TABLE };
        assert.deepEqual(await readContent(npy({ descr, shape }, stored(data))), expected);
        assert.deepEqual(await readContent(npy({ descr, shape, fortran: true }, stored(byColumn))), expected);
      });
    }
  }

  it("reads version 2 headers, and the lengths of Python 2", async () => {
    assert.deepEqual((await readContent(npy({ shape: ["3L", "2L"], version: 2 }, FLOAT32))).values, VALUES);
  });

  it("keeps rows and keys together across batches and slabs", async () => {
    const [rows, dim] = [4300, 1001];
    const byRow = countingFloats(rows * dim);
    const byColumn = byRow.map((_, index) => (index % rows) * dim + Math.floor(index / rows));
    const ids = Array.from({ length: rows }, (_, row) => BigInt(row * 7));
    const cases = [
      [npy({ shape: [rows, dim] }, byRow), ids.join("\n")],
      [
        npy({ shape: [rows, dim], fortran: true }, byColumn),
        npy({ descr: "<i8", shape: [rows] }, BigInt64Array.from(ids)),
      ],
    ];
    for (const [content, keys] of cases) {
      const table = await readContent(content, { keys: fileWith(keys), keyType: "u64" });
      assert.deepEqual(table.keys, ids);
      assert.deepEqual(Float32Array.from(table.values), byRow);
    }
  });

  const refusals = [
    [MATRIX.subarray(0, -1), "ERR_FILE_INVALID", /truncated/],
    [MATRIX.subarray(0, 20), "ERR_FILE_INVALID", /truncated/],
    [npy({ shape: [2 ** 50, 2] }, FLOAT32), "ERR_FILE_INVALID", /truncated/],
    [Buffer.concat([MATRIX, MATRIX]), "ERR_FILE_INVALID", /bytes after the array/],
    [npy({ shape: [-3, 2] }, FLOAT32), "ERR_FILE_INVALID", /damaged/],
    [npy({ shape }, FLOAT32.with(3, Number.NaN)), "ERR_FILE_INVALID", /row 1: column 1 is NaN/],
    [
      npy({ descr: "<f2", shape }, FLOAT16.with(0, 0xfc00)),
      "ERR_FILE_INVALID",
      /row 0: column 0 is -Infinity/,
    ],
    [
      npy({ descr: "<f8", shape }, FLOAT64.with(4, 1e39)),
      "ERR_FILE_INVALID",
      /row 2: .* too large for float32/,
    ],
    [npy({ descr: "|i1", shape }, new Int8Array(6)), "ERR_FILE_FORMAT", /integer type "\|i1".*scale/],
    [npy({ descr: "|O", shape }, FLOAT32), "ERR_FILE_FORMAT", /type "\|O"/],
    [npy({ shape: [6] }, FLOAT32), "ERR_FILE_FORMAT", /shape \[6\]/],
    [npy({ shape: [1, 3, 2] }, FLOAT32), "ERR_FILE_FORMAT", /shape \[1, 3, 2\]/],
    [npy({ shape: [3, 0] }, new Float32Array()), "ERR_FILE_FORMAT", /dim is 1 to/],
    [gzipSync(MATRIX), "ERR_FILE_FORMAT", /gunzip/],
  ];
  for (const [content, code, message] of refusals) {
    it(`reports ${message}`, () => assertRefused(content, code, message));
  }
});

describe("safetensors", () => {
  for (const [dtype, data] of Object.entries({ F16: FLOAT16, BF16: BFLOAT16, F32: FLOAT32, F64: FLOAT64 })) {
    it(`reads the only matrix, of ${dtype}, wherever it starts`, async () => {
      const content = safetensors({ flags: ["BOOL", [3], new Uint8Array(3)], weight: [dtype, shape, data] });
      assert.deepEqual(await readContent(content), { format: "safetensors", ...TABLE });
    });
  }

  it("asks which of several matrices is meant", async () => {
    const content = safetensors({ codes: ["I8", shape, new Int8Array(6)], scales: ["F32", shape, FLOAT32] });
    await assertRefused(content, "ERR_INVALID_OPTION", /"codes" \[3, 2\], "scales" \[3, 2\].*--tensor/);
    await assertRefused(content, "ERR_INVALID_OPTION", /no tensor "other", only "codes"/, {
      tensor: "other",
    });
    await assertRefused(content, "ERR_FILE_FORMAT", /"codes" of integer type "I8"/, { tensor: "codes" });
    assert.deepEqual((await readContent(content, { tensor: "scales" })).values, VALUES);
  });

  it("takes keys from an integer tensor of that name", async () => {
    const content = safetensors({
      keys: ["I32", [3], Int32Array.of(5, 6, 9)],
      values: ["F32", shape, FLOAT32],
    });
    assert.deepEqual((await readContent(content)).keys, [5n, 6n, 9n]);
  });

  it("refuses a short file, a wrong size and a newer export", async () => {
    const tensors = { values: ["F32", shape, FLOAT32] };
    await assertRefused(safetensors(tensors).subarray(0, -1), "ERR_FILE_INVALID", /truncated/);
    await assertRefused(safetensors(tensors).subarray(0, 20), "ERR_FILE_INVALID", /truncated/);
    await assertRefused(safetensors({ values: ["F32", [2, 2], FLOAT32] }), "ERR_FILE_INVALID", /24 bytes/);
    await assertRefused(safetensors(tensors, { "rowlane.version": "2" }), "ERR_FORMAT_TOO_NEW", /version 2/);
  });
});

describe("a keys file", () => {
  const keysOf = async (content, keyType) =>
    (await readContent(MATRIX, { keys: fileWith(content), keyType })).keys;

  it("holds strings, one a line, unless u64 is asked for", async () => {
    assert.deepEqual(await keysOf("\uFEFF10\r\n\r\nroute 66 \r\nи"), ["10", "route 66", "и"].map(hashKey));
    assert.deepEqual(await keysOf(gzipSync("10\n-1\n30\n"), "u64"), [10n, 2n ** 64n - 1n, 30n]);
  });

  it("holds integers of any width, sign and byte order", async () => {
    const integers = (descr, data) => keysOf(npy({ descr, shape: [3] }, data));
    assert.deepEqual(await integers("|i1", Int8Array.of(1, -1, 3)), [1n, 2n ** 64n - 1n, 3n]);
    assert.deepEqual(await integers("<u4", Uint32Array.of(1, 2 ** 32 - 1, 3)), [1n, 2n ** 32n - 1n, 3n]);
    assert.deepEqual(await integers(">i8", asBuffer(BigInt64Array.of(1n, 2n ** 62n + 1n, 3n)).swap64()), [
      1n,
      2n ** 62n + 1n,
      3n,
    ]);
  });

  it("is refused for a wrong count, a bad line or the wrong type", async () => {
    const integers = npy({ descr: "<i4", shape: [3] }, new Int32Array(3));
    await assert.rejects(keysOf("a\nb\n"), {
      code: "ERR_FILE_INVALID",
      message: /3 rows, but there are 2 keys/,
    });
    await assert.rejects(keysOf("a\nb\nc\nd"), {
      code: "ERR_FILE_INVALID",
      message: /3 rows, but there are 4 keys/,
    });
    await assert.rejects(keysOf("1\n\nx\n3\n", "u64"), { code: "ERR_FILE_INVALID", message: /line 3/ });
    await assert.rejects(keysOf(npy({ shape: [3] }, new Float32Array(3))), { message: /not integers/ });
    await assert.rejects(keysOf(integers, "string"), { code: "ERR_INVALID_OPTION", message: /u64 keys/ });
    await assertRefused(MATRIX, "ERR_INVALID_OPTION", /u64 keys, not string/, { keyType: "string" });
  });
});
