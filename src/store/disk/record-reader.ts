import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import { crc32 } from "@node-rs/crc32";
import { alignUp, MIB } from "../../base/bytes.js";
import { quote, type RowlaneError } from "../../base/errors.js";
import { validateJson } from "../../base/validate.js";
import { type Mutation, mutationSchema } from "../mutation.js";
import { damaged } from "./errors.js";
import { decodeRecordHeader, HEADER_BYTES, MAGIC, versionInHeader } from "./record.js";

const SECTOR_BYTES = 512;
/** Takes in most records' JSON with their header. */
const HEAD_READ_BYTES = 512;
/** A crash can expose a block's former contents. Any more than that could have been acknowledged records. */
const MAX_JUNK_BYTES = 4096;
const JSON_START = Buffer.from('{"op":');

export interface StoredRecord {
  version: number;
  mutation: Mutation;
  /** Valid until the next record is read. */
  body: Uint8Array;
}

/** Reads a file's records in turn, and tells a write that never finished from damage. */
export class RecordReader {
  readonly path: string;
  readonly sizeBytes: number;
  /** Where the last whole record ends. */
  position = 0;
  readonly #fd: number;
  #body = Buffer.alloc(0);

  constructor(path: string) {
    this.path = path;
    this.#fd = openSync(path, "r");
    this.sizeBytes = fstatSync(this.#fd).size;
  }

  /** Undefined at the end, or at a torn tail: `position` says which. */
  next(expectedVersion: number): StoredRecord | undefined {
    const start = this.position;
    if (this.sizeBytes - start < HEADER_BYTES) return undefined;
    const head = this.#read(start, HEAD_READ_BYTES);
    const header = decodeRecordHeader(head);
    if (!header) {
      const resemblesRecord =
        MAGIC.equals(head.subarray(0, MAGIC.length)) || versionInHeader(head) === expectedVersion;
      const isTorn = resemblesRecord ? this.#fadesToZeros(start + HEADER_BYTES) : this.#isLeftover(start);
      if (isTorn) return undefined;
      throw this.#damage("has a bad header");
    }
    const bodyAt = start + HEADER_BYTES + header.jsonBytes;
    const end = bodyAt + header.bodyBytes;
    if (header.version !== expectedVersion)
      throw this.#damage(`has version ${header.version}, not ${expectedVersion}`);
    if (end > this.sizeBytes) return undefined;

    const json =
      bodyAt - start <= head.length
        ? head.subarray(HEADER_BYTES, bodyAt - start)
        : this.#read(start + HEADER_BYTES, header.jsonBytes);
    if (this.#body.length < header.bodyBytes)
      this.#body = Buffer.allocUnsafeSlow(alignUp(header.bodyBytes, MIB));
    const body = this.#fill(this.#body.subarray(0, header.bodyBytes), bodyAt);
    if (crc32(json) !== header.jsonCrc || crc32(body) !== header.bodyCrc) {
      if (this.#fadesToZeros(end)) return undefined;
      throw this.#damage("fails its checksum");
    }
    const mutation = validateJson(
      mutationSchema,
      json,
      "ERR_DATA_CORRUPT",
      `record at byte ${start} of ${quote(this.path, 1000)}`,
    );
    this.position = end;
    return { version: header.version, mutation, body };
  }

  /** The size of the bodies from here to the next record without one, by their headers alone. */
  bodyBytesAhead(): number {
    let bodyBytes = 0;
    for (let at = this.position; ; ) {
      const header = decodeRecordHeader(this.#read(at, HEADER_BYTES));
      if (!header?.bodyBytes) return bodyBytes;
      at += HEADER_BYTES + header.jsonBytes + header.bodyBytes;
      if (at > this.sizeBytes) return bodyBytes;
      bodyBytes += header.bodyBytes;
    }
  }

  close(): void {
    closeSync(this.#fd);
  }

  #damage(problem: string): RowlaneError {
    return damaged(this.path, `the record at byte ${this.position} ${problem}`);
  }

  #fill(bytes: Buffer, position: number): Buffer {
    for (let at = 0; at < bytes.length; ) {
      const count = readSync(this.#fd, bytes, at, Math.min(bytes.length - at, 1024 * MIB), position + at);
      if (count === 0) throw this.#damage("shrank while it was being read");
      at += count;
    }
    return bytes;
  }

  #read(position: number, maxBytes: number): Buffer {
    return this.#fill(Buffer.allocUnsafe(Math.min(maxBytes, this.sizeBytes - position)), position);
  }

  /**
   * After a power loss a file can be longer than what reached the disk, and the rest reads as zeros.
   * They must start in a sector before `end` and go on past it, since rows may end in zeros of their own.
   */
  #fadesToZeros(end: number): boolean {
    return end < this.sizeBytes && this.#isZeroFrom(alignUp(end, SECTOR_BYTES) - SECTOR_BYTES);
  }

  /** Whether the rest of the file is zeros, or a little junk in which no record ever began. */
  #isLeftover(start: number): boolean {
    const junk = this.#read(start, MAX_JUNK_BYTES);
    if (junk.includes(MAGIC) || junk.includes(JSON_START)) return false;
    return this.#isZeroFrom(start === 0 ? 0 : start + MAX_JUNK_BYTES);
  }

  #isZeroFrom(position: number): boolean {
    for (let at = position; at < this.sizeBytes; at += MIB) {
      if (this.#read(at, MIB).some((byte) => byte !== 0)) return false;
    }
    return true;
  }
}
