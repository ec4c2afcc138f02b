import { arrayTakenAway, assertAttached } from "../../base/detached.js";
import { RowlaneError } from "../../base/errors.js";
import { OwnRegion, type Region } from "./region.js";

/** This side of a transfer. */
export interface LocalMemory {
  readonly byteLength: number;
  /** Set when the memory lies in a region, which a device can reach without a copy. */
  readonly region: OwnRegion | undefined;
  readonly regionOffset: number;
  bytes(byteOffset: number, byteLength: number): Uint8Array;
}

export function localMemoryOf(local: Region | ArrayBufferView): LocalMemory {
  if (local instanceof OwnRegion) {
    local.assertUsable();
    const { pages, byteLength } = local;
    return { byteLength, region: local, regionOffset: 0, bytes: (at, length) => pages.bytes(at, length) };
  }
  if (!ArrayBuffer.isView(local)) {
    throw new RowlaneError(
      "ERR_INVALID_ARGUMENT",
      "The local side of a transfer is a Region or a typed array",
    );
  }
  assertAttached(local);
  const place = OwnRegion.locate(local);
  place?.region.assertUsable();
  const { buffer, byteOffset, byteLength } = local;
  return {
    byteLength,
    region: place?.region,
    regionOffset: place?.byteOffset ?? 0,
    bytes(at, length) {
      if (byteOffset + at + length > buffer.byteLength) throw arrayTakenAway();
      return new Uint8Array(buffer, byteOffset + at, length);
    },
  };
}
