// A large new buffer costs a page fault for every page, and a stream of them keeps V8 in full
// collections. Buffers that a call needs only until it settles are therefore used again.
import { KIB, MIB, unfilledBytes } from "./bytes.js";

const MIN_BYTES = 32 * KIB;
const MAX_BYTES = 8 * MIB;
const MAX_SPARE_BYTES = 32 * MIB;

const lent = new WeakSet<ArrayBufferLike>();
const sparesBySize = new Map<number, ArrayBufferLike[]>();
let spareBytes = 0;

/** Not zeroed. Giving them back is optional. */
export function borrowFloats(length: number): Float32Array {
  const byteLength = length * Float32Array.BYTES_PER_ELEMENT;
  if (byteLength < MIN_BYTES || byteLength > MAX_BYTES)
    return new Float32Array(unfilledBytes(byteLength).buffer);
  const sizeBytes = 2 ** Math.ceil(Math.log2(byteLength));
  const spare = sparesBySize.get(sizeBytes)?.pop();
  if (spare) spareBytes -= sizeBytes;
  const buffer = spare ?? unfilledBytes(sizeBytes).buffer;
  lent.add(buffer);
  return new Float32Array(buffer, 0, length);
}

/** Ignores an array that was not borrowed. */
export function giveBack({ buffer }: Float32Array): void {
  if (!lent.delete(buffer) || spareBytes + buffer.byteLength > MAX_SPARE_BYTES) return;
  const spares = sparesBySize.get(buffer.byteLength) ?? [];
  sparesBySize.set(buffer.byteLength, spares);
  spares.push(buffer);
  spareBytes += buffer.byteLength;
}
