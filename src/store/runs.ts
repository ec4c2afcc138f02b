import { formatBytes } from "../base/bytes.js";
import { quote, RowlaneError, toRowlaneError } from "../base/errors.js";
import { COMMIT_KIND, type CommitHeader } from "../protocol/commit-header.js";
import { type Chunk, HeldStep, heldBytesOf } from "./held-step.js";
import type { RunState } from "./mutation.js";
import type { Store } from "./store.js";
import type { Table } from "./table.js";

const MAX_OPEN_RUNS = 1024;

export interface RunLimits {
  /** How long a step may stay incomplete, and how long an idle run keeps its tables from another. */
  runTimeoutMs: number;
  /** Over all runs. */
  maxHeldBytes: number;
}

interface PendingStep {
  step: number;
  held: HeldStep;
  timer: NodeJS.Timeout;
  /** Called when the step has been applied, or never will be. */
  waiters: (() => void)[];
}

/** Synchronous training: a step is applied once, when every rank's chunks are in. */
export class Runs {
  readonly #store: Store;
  readonly #limits: RunLimits;
  readonly #pending = new Map<string, PendingStep>();
  readonly #activeAtMs = new Map<string, number>();
  readonly #startedAtMs = performance.now();

  constructor(store: Store, limits: RunLimits) {
    this.#store = store;
    this.#limits = limits;
    store.state.onRunChange = (id) => this.#onChange(id);
  }

  get open(): RunState[] {
    return [...this.#store.state.runs.values()].filter(({ status }) => status === "open");
  }

  /** Takes one packet, and returns the last committed step. */
  receive(chunk: Chunk, firstStep: number): number {
    const { header } = chunk;
    const run = this.#store.state.runs.get(String(header.runId)) ?? this.#start(chunk, firstStep);
    if (run.world !== header.world || run.divisor !== header.divisor) {
      const describe = ({ world, divisor }: RunState | CommitHeader): string =>
        `world ${world} and divisor ${divisor}`;
      throw new RowlaneError(
        "ERR_RUN_MISMATCH",
        `Run ${run.id} has ${describe(run)}, not ${describe(header)}`,
      );
    }
    if (header.kind === COMMIT_KIND.abort && run.status === "open")
      this.#fail(run, `rank ${header.rank} aborted it`);
    else if (header.kind === COMMIT_KIND.close && run.status === "open") this.#closeRank(run, header);
    else if (header.kind === COMMIT_KIND.submit) this.#submit(this.#usable(run.id), chunk);
    return this.#usable(run.id).committed;
  }

  async awaitStep(runId: string, rank: number, step: number): Promise<number> {
    const pending = this.#pending.get(runId);
    if (pending?.step === step && pending.held.hasAllOf(rank))
      await new Promise<void>((resolve) => pending.waiters.push(resolve));
    return this.#usable(runId).committed;
  }

  /** Lets go of every held step. Its ranks will send it again. */
  close(): void {
    for (const id of this.#pending.keys()) this.#release(id);
  }

  #usable(id: string): RunState {
    const run = this.#store.state.runs.get(id);
    if (!run)
      throw new RowlaneError(
        "ERR_RUN_UNKNOWN",
        `Run ${id} is unknown here, or one of its tables was replaced`,
      );
    if (run.status === "failed")
      throw new RowlaneError("ERR_RUN_FAILED", `Run ${id} has failed: ${run.failure}`);
    return run;
  }

  #start({ header, table }: Chunk, firstStep: number): RunState {
    const { runId, world, divisor, kind, step } = header;
    const id = String(runId);
    // An abort is remembered, so that the ranks yet to come fail instead of waiting.
    const isStart = (kind === COMMIT_KIND.submit && step === firstStep) || kind === COMMIT_KIND.abort;
    if (!isStart) return this.#usable(id);
    if (table) this.#freeUp(table);
    this.#makeRoomForRun();
    return this.#save({
      id,
      world,
      divisor,
      committed: firstStep - 1,
      status: "open",
      closedRanks: [],
      tables: table ? [table.id] : [],
    });
  }

  #isAbandoned({ id }: RunState): boolean {
    return performance.now() - (this.#activeAtMs.get(id) ?? this.#startedAtMs) >= this.#limits.runTimeoutMs;
  }

  #makeRoomForRun(): void {
    const { open } = this;
    if (open.length < MAX_OPEN_RUNS) return;
    const abandoned = open.find((run) => this.#isAbandoned(run));
    if (!abandoned) {
      throw new RowlaneError("ERR_RUN_TOO_LARGE", `A shard holds at most ${MAX_OPEN_RUNS} open runs`, {
        remedy: "Close or abort finished runs.",
      });
    }
    this.#fail(abandoned, "it was abandoned, and another run took its place");
  }

  /** A table takes one run at a time. One that has been silent for too long gives way. */
  #freeUp(table: Table): void {
    const holder = this.open.find((run) => run.tables.includes(table.id));
    if (!holder) return;
    if (!this.#isAbandoned(holder)) {
      throw new RowlaneError(
        "ERR_RUN_MISMATCH",
        `Table ${quote(table.name)} is being trained by run ${holder.id}`,
        {
          remedy: `Close or abort that run, or wait until it has been silent for ${this.#limits.runTimeoutMs} ms.`,
        },
      );
    }
    this.#fail(holder, "it was abandoned, and another run took its table");
  }

  #submit(found: RunState, chunk: Chunk): void {
    const { header, table } = chunk;
    let run = found;
    if (run.status === "closed")
      throw new RowlaneError("ERR_RUN_CLOSED", `Run ${run.id} was closed after step ${run.committed}`);
    this.#activeAtMs.set(run.id, performance.now());
    if (header.step <= run.committed) return;
    if (header.step > run.committed + 1 || run.closedRanks.length > 0) {
      const why =
        run.closedRanks.length > 0
          ? `rank ${run.closedRanks[0]} has closed it`
          : `it is at step ${run.committed + 1}`;
      throw new RowlaneError("ERR_RUN_OUT_OF_ORDER", `Run ${run.id} cannot take step ${header.step}: ${why}`);
    }
    if (table && !run.tables.includes(table.id)) {
      this.#freeUp(table);
      run = this.#save({ ...run, tables: [...run.tables, table.id] });
    }
    const { held, timer } = this.#pending.get(run.id) ?? this.#hold(run.id, header.step);
    if (held.isRepeat(chunk)) return;
    timer.refresh();
    try {
      this.#checkRoom(chunk);
      held.add(chunk);
      if (!held.isComplete(run.world)) return;
      const { parts, body } = held.merge(run.divisor);
      this.#store.commit({ op: "step", run: { ...run, committed: header.step }, parts }, body);
    } catch (error) {
      this.#fail(run, toRowlaneError(error).problem);
      throw error;
    }
  }

  #checkRoom(chunk: Chunk): void {
    const { maxHeldBytes } = this.#limits;
    const heldBytes = [...this.#pending.values()].reduce(
      (sum, { held }) => sum + held.bytes,
      heldBytesOf(chunk),
    );
    if (heldBytes <= maxHeldBytes) return;
    throw new RowlaneError(
      "ERR_RUN_TOO_LARGE",
      `The gradients waiting on this shard are past its limit of ${formatBytes(maxHeldBytes)}`,
    );
  }

  #hold(id: string, step: number): PendingStep {
    const { runTimeoutMs } = this.#limits;
    const abandon = (): void =>
      this.#fail(this.#usable(id), `step ${step} waited ${runTimeoutMs} ms for a rank`);
    const pending = { step, held: new HeldStep(), timer: setTimeout(abandon, runTimeoutMs), waiters: [] };
    this.#pending.set(id, pending);
    return pending;
  }

  #closeRank(run: RunState, { rank, step }: CommitHeader): void {
    if (step > run.committed) {
      throw new RowlaneError(
        "ERR_RUN_OUT_OF_ORDER",
        `Run ${run.id} cannot be closed at step ${step}, which is not committed`,
      );
    }
    if (this.#pending.has(run.id))
      this.#fail(run, `rank ${rank} closed it while others waited on step ${run.committed + 1}`);
    else if (run.closedRanks.includes(rank)) return;
    else if (run.closedRanks.length + 1 === run.world)
      this.#save({ ...run, status: "closed", closedRanks: [] });
    else this.#save({ ...run, closedRanks: [...run.closedRanks, rank] });
  }

  #save(run: RunState): RunState {
    this.#store.commit({ op: "run", run });
    return run;
  }

  #fail(run: RunState, failure: string): void {
    const failed: RunState = { ...run, status: "failed", failure };
    try {
      this.#save(failed);
    } catch {
      // The journal is full or broken, and the waiting ranks must hear all the same.
      this.#store.state.apply({ op: "run", run: failed }, new Uint8Array(0));
    }
  }

  #onChange(id: string): void {
    const run = this.#store.state.runs.get(id);
    const pending = this.#pending.get(id);
    if (run?.status !== "open") this.#activeAtMs.delete(id);
    if (pending && (run?.status !== "open" || run.committed >= pending.step)) this.#release(id);
  }

  #release(id: string): void {
    const pending = this.#pending.get(id);
    this.#pending.delete(id);
    clearTimeout(pending?.timer);
    for (const waiter of pending?.waiters ?? []) waiter();
  }
}
