import { alignUp } from "../base/bytes.js";
import { RowlaneError } from "../base/errors.js";
import { flatPayloadBytes } from "../protocol/ops.js";
import { KEY_BYTES } from "../protocol/table-spec.js";
import type { Boot, Mutation, MutationOf, RunState } from "./mutation.js";
import { Table, TableSnapshot } from "./table.js";
import { WriteLedger } from "./write-ledger.js";

const MAX_BOOTS = 1024;
const MAX_FINISHED_RUNS = 4096;

/** New keys that a mutation may bring to a table: cheaply bounded, or counted. */
export interface Growth {
  table: Table;
  atMost: number;
  exactly(): number;
}

export function stepPartBytes(rows: number, dim: number): number {
  return alignUp(flatPayloadBytes(rows, dim), KEY_BYTES);
}

function eachBatch(table: Table, columns: number, visit: (batch: Uint8Array, rows: number) => void): void {
  const snapshot = new TableSnapshot(table, columns);
  try {
    for (const { batch, rows } of snapshot.batches()) visit(batch, rows);
  } finally {
    snapshot.close();
  }
}

/** All that a shard knows. It changes only in `apply`, alike when serving and when recovering. */
export class State {
  /** Oldest first, hidden ones included. */
  readonly tables = new Map<number, Table>();
  readonly liveTables = new Map<string, Table>();
  readonly ledger = new WriteLedger();
  readonly runs = new Map<string, RunState>();
  boots: Boot[] = [];
  /** The number of mutations so far. */
  version = 0;
  /** Whether the last thing applied was the snapshot of a server that shut down in good order. */
  isFinal = false;
  /** Called when a run's record has changed or gone. */
  onRunChange: (runId: string) => void = () => {};

  table(id: number): Table {
    const table = this.tables.get(id);
    if (!table)
      throw new RowlaneError("ERR_TABLE_NOT_FOUND", "The table has been dropped, replaced or has expired");
    return table;
  }

  get memoryBytes(): number {
    let bytes = 0;
    for (const table of this.tables.values()) bytes += table.bytes();
    return bytes;
  }

  /** Whether a client that saw `version` during `boot` saw writes that are gone. */
  hasLost(boot: string, version: number): boolean {
    const index = this.boots.findIndex(({ id }) => id === boot);
    // Version 1 is a new shard's own first boot, and so nothing of any client's.
    const keptVersion = index < 0 ? 1 : (this.boots[index + 1]?.after ?? this.version);
    return version > keptVersion;
  }

  growthOf(mutation: Mutation, body: Uint8Array): Growth[] {
    const ofBatch = (table: Table, batch: Uint8Array, rows: number): Growth => ({
      table,
      atMost: rows,
      exactly: () => table.countMissing(batch, rows),
    });
    switch (mutation.op) {
      case "put":
      case "update":
        return [ofBatch(this.table(mutation.table), body, mutation.rows)];
      case "step":
        return this.#partsOf(mutation, body).map(({ table, batch, rows }) => ofBatch(table, batch, rows));
      case "publish":
        return mutation.merge ? mutation.tables.flatMap((id) => this.#growthByMerging(this.table(id))) : [];
      default:
        return [];
    }
  }

  /** Room for the mutation's growth must have been reserved. */
  apply(mutation: Mutation, body: Uint8Array): void {
    this.isFinal = false;
    switch (mutation.op) {
      case "put":
        this.table(mutation.table).put(body, mutation.rows, mutation.columns);
        break;
      case "update":
        this.table(mutation.table).update(body, mutation.rows, mutation.learningRate);
        break;
      case "delete":
        this.table(mutation.table).delete(body, mutation.rows);
        break;
      case "step":
        for (const { table, batch, rows, learningRate } of this.#partsOf(mutation, body))
          table.update(batch, rows, learningRate);
        this.#setRun(mutation.run);
        return;
      default:
        this.#applyToCatalog(mutation);
        return;
    }
    if (mutation.write) this.ledger.record(mutation.write[0], mutation.write[1]);
  }

  close(): void {
    for (const table of this.tables.values()) table.close();
    this.tables.clear();
    this.liveTables.clear();
  }

  #applyToCatalog(mutation: Exclude<Mutation, MutationOf<"put" | "update" | "delete" | "step">>): void {
    switch (mutation.op) {
      case "create": {
        const table = new Table(mutation.table, mutation.name, mutation.spec, mutation.stage);
        table.mergedFrom = mutation.mergedFrom;
        this.tables.set(table.id, table);
        if (table.stage === "live") this.liveTables.set(table.name, table);
        return;
      }
      case "configure": {
        const table = this.table(mutation.table);
        table.spec = {
          ...table.spec,
          optimizer: { ...table.spec.optimizer, learningRate: mutation.learningRate },
        };
        return;
      }
      case "drop":
        for (const id of mutation.tables) this.#drop(this.table(id));
        return;
      case "seal":
        for (const id of mutation.tables) this.table(id).stage = "sealed";
        return;
      case "publish":
        for (const id of mutation.tables) this.#publish(this.table(id), mutation.merge);
        return;
      case "run":
        this.#setRun(mutation.run);
        return;
      case "boot":
        this.boots = [...this.boots, mutation.boot].slice(-MAX_BOOTS);
        return;
      case "restore":
        this.ledger.restore(mutation.writers, mutation.hasForgottenWriters);
        for (const run of mutation.runs) this.runs.set(run.id, run);
        this.boots = mutation.boots;
        this.isFinal = mutation.isFinal;
    }
  }

  #partsOf(
    { parts }: MutationOf<"step">,
    body: Uint8Array,
  ): { table: Table; batch: Uint8Array; rows: number; learningRate: number }[] {
    let at = 0;
    return parts.map(({ table: id, rows, learningRate }) => {
      const table = this.table(id);
      const batch = body.subarray(at);
      at += stepPartBytes(rows, table.dim);
      return { table, batch, rows, learningRate };
    });
  }

  #growthByMerging(hidden: Table): Growth[] {
    const table = this.liveTables.get(hidden.name);
    if (!table) return [];
    let missing = 0;
    eachBatch(hidden, 0, (batch, rows) => {
      missing += table.countMissing(batch, rows);
    });
    return [{ table, atMost: missing, exactly: () => missing }];
  }

  #publish(hidden: Table, merge: boolean): void {
    const live = this.liveTables.get(hidden.name);
    if (merge && live) {
      const columns = hidden.columns.length;
      eachBatch(hidden, columns, (batch, rows) => live.put(batch, rows, columns));
      live.mergedFrom = hidden.id;
      this.#drop(hidden);
      return;
    }
    // Older hidden tables go too, so that of two overlapping imports the same one wins on every shard.
    for (const other of this.tables.values()) {
      if (other === hidden) break;
      if (other.name === hidden.name) this.#drop(other);
    }
    if (live && this.tables.has(live.id)) this.#drop(live);
    hidden.stage = "live";
    this.liveTables.set(hidden.name, hidden);
  }

  #drop(table: Table): void {
    this.tables.delete(table.id);
    table.close();
    if (table.stage !== "live") return;
    this.liveTables.delete(table.name);
    // Its runs' progress says nothing of the table that takes its name, so their ids are free again.
    for (const run of this.runs.values()) {
      if (!run.tables.includes(table.id) && (run.tables.length > 0 || run.status === "open")) continue;
      this.runs.delete(run.id);
      this.onRunChange(run.id);
    }
  }

  #setRun(run: RunState): void {
    this.runs.set(run.id, run);
    if (run.status !== "open" && this.runs.size > MAX_FINISHED_RUNS) {
      const oldest = [...this.runs.values()].find(({ status }) => status !== "open");
      if (oldest && oldest !== run) this.runs.delete(oldest.id);
    }
    this.onRunChange(run.id);
  }
}
