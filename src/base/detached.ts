import { RowlaneError } from "./errors.js";

export function arrayTakenAway(): RowlaneError {
  return new RowlaneError("ERR_INVALID_ARGUMENT", "An array was detached or shrunk before its call settled", {
    remedy: "Leave it alone until then.",
  });
}

/** A detached array would otherwise pass for an empty one. */
export function assertAttached({ buffer }: ArrayBufferView): void {
  try {
    if (buffer.byteLength === 0) new Uint8Array(buffer);
  } catch {
    throw arrayTakenAway();
  }
}
