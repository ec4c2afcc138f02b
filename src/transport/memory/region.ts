import { formatBytes } from "../../base/bytes.js";
import { RowlaneError, toRowlaneError } from "../../base/errors.js";
import { core } from "../../base/native.js";
import { MAX_VIEW_BYTES, Pages } from "./pages.js";

export const MAX_REGION_BYTES = 2 ** 46;

export interface TypedArrayType<View> {
  readonly BYTES_PER_ELEMENT: number;
  new (buffer: ArrayBuffer, byteOffset: number, length: number): View;
}

/** Memory outside the JavaScript heap that can be granted to peers. */
export interface Region extends Disposable {
  readonly byteLength: number;
  readonly released: boolean;
  /** `length` counts elements, and defaults to the rest of the region. One view spans at most 4 GiB. */
  view<View>(type: TypedArrayType<View>, byteOffset?: number, length?: number): View;
  /** Revokes every grant, and frees the memory once no transfer uses it. Old views then read zeros. */
  release(): void;
}

const places = new WeakMap<ArrayBufferLike, { region: OwnRegion; start: number }>();

/** A Region with what the transport itself needs of it. */
export class OwnRegion implements Region {
  readonly pages: Pages;
  readonly byteLength: number;
  /** Called when the user releases it: grants. */
  readonly onRelease = new Set<() => void>();
  /** Called just before the pages go: registrations. */
  readonly onDiscard = new Set<() => void>();
  #released = false;
  #holds = 1;

  constructor(byteLength: number) {
    if (!Number.isInteger(byteLength) || byteLength < 1 || byteLength > MAX_REGION_BYTES) {
      throw new RowlaneError(
        "ERR_INVALID_ARGUMENT",
        `A region takes 1 to 2^46 bytes, not ${String(byteLength)}`,
      );
    }
    try {
      this.pages = new Pages(core().createMapping(byteLength), byteLength);
    } catch (error) {
      throw toRowlaneError(error, "ERR_SYSTEM", `Cannot allocate ${formatBytes(byteLength)}`);
    }
    this.byteLength = byteLength;
  }

  /** The region that `view` looks into, and where. */
  static locate(view: ArrayBufferView): { region: OwnRegion; byteOffset: number } | undefined {
    const place = places.get(view.buffer);
    return place && { region: place.region, byteOffset: place.start + view.byteOffset };
  }

  get released(): boolean {
    return this.#released;
  }

  view<View>(type: TypedArrayType<View>, byteOffset = 0, length?: number): View {
    this.assertUsable();
    const elementBytes = type?.BYTES_PER_ELEMENT;
    if (!elementBytes)
      throw new RowlaneError("ERR_INVALID_ARGUMENT", "view takes a type such as Float32Array");
    if (!Number.isInteger(byteOffset) || !Number.isInteger(length ?? 0)) {
      throw new RowlaneError("ERR_OUT_OF_RANGE", "A view's offset and length must be whole numbers");
    }
    const count = length ?? Math.floor((this.byteLength - byteOffset) / elementBytes);
    const byteLength = count * elementBytes;
    const isInside = byteOffset >= 0 && count >= 0 && byteOffset + byteLength <= this.byteLength;
    if (!isInside || byteOffset % elementBytes !== 0 || byteLength > MAX_VIEW_BYTES) {
      throw new RowlaneError(
        "ERR_OUT_OF_RANGE",
        `Cannot view ${byteLength} bytes at ${byteOffset} of ${this.byteLength}`,
        {
          remedy: "Keep a view inside its region, aligned to its element size, and at most 4 GiB long.",
        },
      );
    }
    const { buffer, start } = this.pages.windowOver(byteOffset, byteLength);
    places.set(buffer, { region: this, start });
    return new type(buffer, byteOffset - start, count);
  }

  assertUsable(): void {
    if (this.#released) throw new RowlaneError("ERR_REGION_RELEASED", "The region has been released");
  }

  /** Keeps the pages, even past `release`, until `letGo`. */
  hold(): void {
    this.#holds++;
  }

  letGo(): void {
    if (--this.#holds > 0) return;
    for (const listener of this.onDiscard) listener();
    this.pages.discard();
  }

  release(): void {
    if (this.#released) return;
    this.#released = true;
    for (const listener of this.onRelease) listener();
    this.letGo();
  }

  [Symbol.dispose](): void {
    this.release();
  }
}

/** Allocates zeroed memory. Pages are taken from the system as they are first touched. */
export function allocate(byteLength: number): Region {
  return new OwnRegion(byteLength);
}
