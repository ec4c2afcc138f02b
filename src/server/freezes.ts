import { unfilledBytes } from "../base/bytes.js";
import { RowlaneError } from "../base/errors.js";
import { badRequest } from "../protocol/payloads.js";
import { type Table, TableSnapshot } from "../store/table.js";

const MAX_FREEZES = 64;
/** A freeze costs a copy of each row that changes under it, so a forgotten one must not last. */
const IDLE_LIFETIME_MS = 10 * 60_000;

/** One client's point-in-time views, for scans, exports and checkpoints. */
export class Freezes {
  readonly #open = new Map<number, { snapshots: TableSnapshot[]; timer: NodeJS.Timeout }>();

  /** Returns each table's row count. */
  freeze(id: number, tables: readonly Table[], withState: boolean): number[] {
    this.thaw(id);
    if (this.#open.size >= MAX_FREEZES) {
      throw new RowlaneError("ERR_BAD_REQUEST", `A client can have ${MAX_FREEZES} scans open`, {
        remedy: "Finish or break out of earlier ones.",
      });
    }
    const snapshots = tables.map((table) => new TableSnapshot(table, withState ? table.columns.length : 1));
    this.#open.set(id, { snapshots, timer: setTimeout(() => this.thaw(id), IDLE_LIFETIME_MS).unref() });
    return snapshots.map(({ remainingRows }) => remainingRows);
  }

  read(id: number, index: number): { rows: number; batch: Uint8Array } {
    const freeze = this.#open.get(id);
    if (!freeze)
      throw new RowlaneError(
        "ERR_SCAN_EXPIRED",
        "The scan was idle for ten minutes, or its connection was lost",
      );
    const snapshot = freeze.snapshots[index];
    if (!snapshot) throw badRequest("The scan has no such table");
    freeze.timer.refresh();
    const batch = unfilledBytes(snapshot.batchRows * snapshot.rowBytes);
    return { rows: snapshot.read(batch), batch };
  }

  thaw(id: number): void {
    const freeze = this.#open.get(id);
    this.#open.delete(id);
    clearTimeout(freeze?.timer);
    for (const snapshot of freeze?.snapshots ?? []) snapshot.close();
  }

  close(): void {
    for (const id of this.#open.keys()) this.thaw(id);
  }
}
