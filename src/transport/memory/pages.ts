import { GIB } from "../../base/bytes.js";
import { core, type Handle } from "../../base/native.js";

/** The longest typed array on Node.js 20. */
export const MAX_VIEW_BYTES = 4 * GIB;
const WINDOW_STEP_BYTES = MAX_VIEW_BYTES / 2;

export interface Window {
  buffer: ArrayBuffer;
  /** Where the buffer starts in the mapping. */
  start: number;
}

/** A mapping of any length, seen through overlapping ArrayBuffers. */
export class Pages {
  readonly mapping: Handle<"mapping">;
  readonly byteLength: number;
  readonly #windows: Window[] = [];

  constructor(mapping: Handle<"mapping">, byteLength: number) {
    this.mapping = mapping;
    this.byteLength = byteLength;
  }

  windowOver(byteOffset: number, byteLength: number): Window {
    const index = Math.floor(byteOffset / WINDOW_STEP_BYTES);
    const start = index * WINDOW_STEP_BYTES;
    if (byteOffset + byteLength > start + MAX_VIEW_BYTES) return this.#open(byteOffset, byteLength);
    this.#windows[index] ??= this.#open(start, Math.min(MAX_VIEW_BYTES, this.byteLength - start));
    return this.#windows[index];
  }

  bytes(byteOffset: number, byteLength: number): Uint8Array {
    const { buffer, start } = this.windowOver(byteOffset, byteLength);
    return new Uint8Array(buffer, byteOffset - start, byteLength);
  }

  /** Frees the memory now. Views that outlive it read zeros. */
  discard(): void {
    core().discardMapping(this.mapping);
    core().close(this.mapping);
    this.#windows.length = 0;
  }

  #open(start: number, byteLength: number): Window {
    return { buffer: core().mappingView(this.mapping, start, byteLength), start };
  }
}
