import { bytesOf } from "../base/bytes.js";
import { quote, RowlaneError } from "../base/errors.js";
import { findNonFinite } from "../base/finite.js";
import { COMMIT_HEADER_BYTES, type CommitHeader } from "../protocol/commit-header.js";
import { sumGradients } from "../protocol/merge.js";
import { FLOAT_BYTES, KEY_BYTES } from "../protocol/table-spec.js";
import type { MutationOf } from "./mutation.js";
import { stepPartBytes } from "./state.js";
import type { Table } from "./table.js";

/** What holding a chunk costs beyond its bytes. */
const CHUNK_OVERHEAD_BYTES = 512;

export interface Chunk {
  header: CommitHeader;
  /** Undefined from a rank that has nothing to add to this step. */
  table: Table | undefined;
  /** Header, keys and gradients. */
  packet: Uint8Array;
}

export function heldBytesOf({ packet }: Chunk): number {
  return packet.length + CHUNK_OVERHEAD_BYTES;
}

function inOrder<Value>(byNumber: Map<number, Value>): Value[] {
  return [...byNumber].sort(([a], [b]) => a - b).map(([, value]) => value);
}

function mergeChunks(
  table: Table,
  chunks: readonly Chunk[],
  divisor: number,
): { keys: Uint8Array; sums: Uint8Array } {
  const split = (chunk: Chunk): number => COMMIT_HEADER_BYTES + chunk.header.rows * KEY_BYTES;
  const count = chunks.reduce((sum, { header }) => sum + header.rows, 0);
  const keys = new BigUint64Array(count);
  const rows = new Float32Array(count * table.dim);
  let row = 0;
  for (const chunk of chunks) {
    bytesOf(keys).set(chunk.packet.subarray(COMMIT_HEADER_BYTES, split(chunk)), row * KEY_BYTES);
    bytesOf(rows).set(chunk.packet.subarray(split(chunk)), row * table.dim * FLOAT_BYTES);
    row += chunk.header.rows;
  }
  const merged = sumGradients({ keys, rows }, table.dim);
  const sums = merged.rows;
  if (divisor !== 1)
    for (let index = 0; index < sums.length; index++) sums[index] = (sums[index] as number) / divisor;
  if (findNonFinite(sums) >= 0) {
    throw new RowlaneError(
      "ERR_NOT_FINITE",
      `The ranks' gradients for ${quote(table.name)} do not sum to finite numbers`,
    );
  }
  return { keys: bytesOf(merged.keys), sums: bytesOf(sums) };
}

/** The chunks of a run's next step, held until every rank's are in. */
export class HeldStep {
  bytes = 0;
  readonly #ranks = new Map<number, { expected: number; chunks: Map<number, Chunk> }>();
  readonly #learningRates = new Map<Table, number>();
  #completeRanks = 0;

  hasAllOf(rank: number): boolean {
    const held = this.#ranks.get(rank);
    return held !== undefined && held.chunks.size === held.expected;
  }

  isComplete(world: number): boolean {
    return this.#completeRanks === world;
  }

  /** Whether the chunk is already held. Throws if it contradicts what is. */
  isRepeat({ header, table, packet }: Chunk): boolean {
    const { rank, step, chunk, chunks } = header;
    const held = this.#ranks.get(rank);
    const earlier = held?.chunks.get(chunk);
    if (held && held.expected !== chunks) {
      throw new RowlaneError("ERR_RUN_OUT_OF_ORDER", `Rank ${rank} changed its chunk count for step ${step}`);
    }
    if (earlier && (earlier.table !== table || Buffer.compare(earlier.packet, packet) !== 0)) {
      throw new RowlaneError(
        "ERR_RUN_OUT_OF_ORDER",
        `Rank ${rank} sent step ${step} again with other gradients`,
      );
    }
    return earlier !== undefined;
  }

  add(chunk: Chunk): void {
    const { header, table } = chunk;
    if (table) this.#agreeOnRate(table, header);
    const held = this.#ranks.get(header.rank) ?? { expected: header.chunks, chunks: new Map() };
    this.#ranks.set(header.rank, held);
    held.chunks.set(header.chunk, chunk);
    if (held.chunks.size === held.expected) this.#completeRanks++;
    this.bytes += heldBytesOf(chunk);
  }

  /** Sums by rank, then chunk, then row, whatever the order of arrival. */
  merge(divisor: number): { parts: MutationOf<"step">["parts"]; body: Uint8Array } {
    const chunks = inOrder(this.#ranks).flatMap((held) => inOrder(held.chunks));
    const merged = [...this.#learningRates].map(([table, learningRate]) => {
      const own = chunks.filter((chunk) => chunk.table === table);
      const { keys, sums } = mergeChunks(table, own, divisor);
      const rows = keys.length / KEY_BYTES;
      return {
        keys,
        sums,
        bytes: stepPartBytes(rows, table.dim),
        part: { table: table.id, rows, learningRate },
      };
    });
    const body = new Uint8Array(merged.reduce((sum, { bytes }) => sum + bytes, 0));
    let at = 0;
    for (const { keys, sums, bytes } of merged) {
      body.set(keys, at);
      body.set(sums, at + keys.length);
      at += bytes;
    }
    return { parts: merged.map(({ part }) => part), body };
  }

  #agreeOnRate(table: Table, { step, rank, learningRate }: CommitHeader): void {
    const rate = this.#learningRates.get(table) ?? learningRate;
    this.#learningRates.set(table, rate);
    if (rate === learningRate) return;
    const [had, given] = [rate, learningRate].map((float32) => Number(float32.toPrecision(7)));
    throw new RowlaneError(
      "ERR_RUN_MISMATCH",
      `Step ${step} has learning rate ${had} for ${quote(table.name)}, and rank ${rank} gave ${given}`,
    );
  }
}
