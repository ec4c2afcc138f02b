import type { WriterRecord } from "./mutation.js";

const MAX_WRITERS = 16_384;
/** As many as a client can have writes in flight. */
const MAX_GAPS = 64;

/**
 * `straggler`: it was passed over, and a later write has been applied.
 * `unknown`: it may or may not have been applied.
 */
export type Verdict = "new" | "repeat" | "straggler" | "unknown";

/** Which of each client's numbered writes were applied: all up to the last, but for the gaps. */
export class WriteLedger {
  /** Least recently heard from first. */
  readonly #writers = new Map<number, WriterRecord>();
  #latest: WriterRecord | undefined;
  hasForgottenWriters = false;

  judge(writer: number, number: number, isResent: boolean): Verdict {
    const record = this.#writers.get(writer);
    if (!record) return isResent && this.hasForgottenWriters ? "unknown" : "new";
    if (number > record.last) return "new";
    if (number <= record.floor) return "unknown";
    return record.gaps.some(([first, last]) => first <= number && number <= last) ? "straggler" : "repeat";
  }

  record(writer: number, number: number): void {
    const record = this.#latest?.id === writer ? this.#latest : this.#makeLatest(writer, number);
    if (number > record.last + 1) record.gaps.push([record.last + 1, number - 1]);
    if (record.gaps.length > MAX_GAPS) record.floor = record.gaps.shift()?.[1] ?? 0;
    record.last = number;
  }

  copyWriters(): WriterRecord[] {
    return Array.from(this.#writers.values(), (record) => ({ ...record, gaps: [...record.gaps] }));
  }

  restore(writers: readonly WriterRecord[], hasForgottenWriters: boolean): void {
    for (const record of writers) this.#writers.set(record.id, record);
    this.hasForgottenWriters = hasForgottenWriters;
  }

  #makeLatest(id: number, number: number): WriterRecord {
    // A stranger may be a client that was forgotten, of whose earlier writes nothing can be said.
    const floor = this.hasForgottenWriters ? number - 1 : 0;
    const record = this.#writers.get(id) ?? { id, last: floor, floor, gaps: [] };
    this.#writers.delete(id);
    this.#writers.set(id, record);
    this.#latest = record;
    if (this.#writers.size > MAX_WRITERS) {
      const [oldest = 0] = this.#writers.keys();
      this.#writers.delete(oldest);
      this.hasForgottenWriters = true;
    }
    return record;
  }
}
