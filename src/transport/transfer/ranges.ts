import { RowlaneError } from "../../base/errors.js";
import type { Piece } from "../fabrics/fabric.js";

type Numbers = ArrayLike<number> | ArrayLike<bigint>;

/** Lists of equal length, in bytes. Without `lengths`, all of the local memory from its offset is moved. */
export interface Ranges {
  /** Unset, the ranges lie one after another from the start. */
  localOffsets?: Numbers | undefined;
  /** Likewise. */
  remoteOffsets?: Numbers | undefined;
  lengths?: Numbers | undefined;
}

function byteCount(list: Numbers, name: string, index: number): number {
  const given = list[index];
  const value = typeof given === "bigint" ? Number(given) : given;
  if (typeof value === "number" && Number.isSafeInteger(value) && value >= 0) return value;
  throw new RowlaneError("ERR_OUT_OF_RANGE", `${name}[${index}] is ${String(given)}, not a count of bytes`);
}

function checkInside(
  side: string,
  index: number,
  offset: number,
  byteLength: number,
  sizeBytes: number,
): void {
  if (byteLength >= 0 && offset + byteLength <= sizeBytes) return;
  const range = `Range ${index}, ${byteLength} bytes at ${offset},`;
  throw new RowlaneError("ERR_OUT_OF_RANGE", `${range} is outside the ${sizeBytes} bytes of ${side} memory`);
}

/** Checks every range, sorts them by remote offset, and merges those that continue each other on both sides. */
export function planRanges(
  { localOffsets, remoteOffsets, lengths }: Ranges,
  localBytes: number,
  remoteBytes: number,
): Piece[] {
  const count = lengths?.length ?? 1;
  for (const list of [localOffsets, remoteOffsets, lengths]) {
    if (list !== undefined && list?.length !== count) {
      throw new RowlaneError(
        "ERR_INVALID_ARGUMENT",
        "localOffsets, remoteOffsets and lengths must be lists of one length",
      );
    }
  }
  const pieces: Piece[] = [];
  let packedOffset = 0;
  for (let index = 0; index < count; index++) {
    const localOffset = localOffsets ? byteCount(localOffsets, "localOffsets", index) : packedOffset;
    const remoteOffset = remoteOffsets ? byteCount(remoteOffsets, "remoteOffsets", index) : packedOffset;
    const byteLength = lengths ? byteCount(lengths, "lengths", index) : localBytes - localOffset;
    checkInside("local", index, localOffset, byteLength, localBytes);
    checkInside("granted", index, remoteOffset, byteLength, remoteBytes);
    packedOffset += byteLength;
    if (byteLength > 0) pieces.push({ localOffset, remoteOffset, byteLength });
  }
  return pieces.length > 1 ? mergeNeighbours(pieces) : pieces;
}

function mergeNeighbours(pieces: Piece[]): Piece[] {
  const merged: Piece[] = [];
  for (const piece of pieces.sort((a, b) => a.remoteOffset - b.remoteOffset)) {
    const last = merged.at(-1);
    const continues =
      last &&
      piece.remoteOffset === last.remoteOffset + last.byteLength &&
      piece.localOffset === last.localOffset + last.byteLength;
    if (continues) last.byteLength += piece.byteLength;
    else merged.push(piece);
  }
  return merged;
}
