import { xxh64 } from "@node-rs/xxhash";
import { RowlaneError } from "../base/errors.js";

/** The 64-bit key under which a string table stores `text`: XXH64, seed 0, of its UTF-8 bytes. */
export function hashKey(text: string): bigint {
  if (typeof text !== "string") {
    throw new RowlaneError("ERR_INVALID_KEY", `hashKey was given a value of type ${typeof text}`, {
      remedy: "Pass a string.",
    });
  }
  return xxh64(text);
}
