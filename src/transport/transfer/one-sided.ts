import { Deadline } from "../../base/deadline.js";
import { RowlaneError } from "../../base/errors.js";
import type { RemoteMemory } from "../fabrics/fabric.js";
import type { LocalMemory } from "../memory/local-memory.js";
import { planRanges, type Ranges } from "./ranges.js";
import type { Transfers } from "./transfers.js";

export interface OneSided {
  operation: "read" | "write";
  local: LocalMemory;
  /** A promise while the grant is still being attached. */
  remote: RemoteMemory | Promise<RemoteMemory>;
  ranges: Ranges;
  timeoutMs: number;
  signal: AbortSignal | undefined;
}

/** Checks and runs one read or write. It settles only when nothing touches the local memory any more. */
export function runOneSided(transfers: Transfers, request: OneSided): Promise<void> {
  const { operation, local, remote, ranges, timeoutMs, signal } = request;
  return new Promise((resolve, reject) => {
    let isOver = false;
    const done = (error?: unknown): void => {
      if (isOver) return;
      isOver = true;
      deadline.end();
      local.region?.letGo();
      if (error) reject(error);
      else resolve();
    };
    let cancel: (reason: RowlaneError) => void = done;
    const deadline = new Deadline(`The ${operation}`, timeoutMs, signal, {
      expire: (error) => cancel(error),
    });
    local.region?.hold();
    const start = (attached: RemoteMemory): void => {
      try {
        if (operation === "write" && !attached.key.writable) {
          throw new RowlaneError("ERR_ACCESS_DENIED", "The region was granted only for reading");
        }
        const pieces = planRanges(ranges, local.byteLength, attached.key.byteLength);
        if (!isOver) cancel = transfers.start({ operation, local, remote: attached, pieces, done });
      } catch (error) {
        done(error);
      }
    };
    if (remote instanceof Promise) remote.then(start, done);
    else start(remote);
  });
}
