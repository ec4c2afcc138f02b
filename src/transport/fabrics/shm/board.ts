import { MAX_GRANTS } from "../fabric.js";

const WORDS_PER_CACHE_LINE = 16;
const SLEEPING_AT = 0;
const RING_AT = 2 * WORDS_PER_CACHE_LINE;
/** More than slots, notices and pings can have outstanding. */
export const RING_LENGTH = 1024;
const GRANTS_AT = RING_AT + RING_LENGTH;
const VALUE_BITS = 24;
const LAPS = 127;

export const BOARD_BYTES = (GRANTS_AT + MAX_GRANTS) * Int32Array.BYTES_PER_ELEMENT;

/**
 * Shared words that one side writes and the other only reads: whether it sleeps, the doorbells it has
 * rung, and which of its grants are live. Atomics order them against the data they announce.
 */
export class Board {
  readonly #words: Int32Array;
  #position = 0;
  /** Stamped on each doorbell, to tell it from the one that was there a lap before. */
  #lap = 1;

  constructor(bytes: Uint8Array) {
    this.#words = new Int32Array(bytes.buffer, bytes.byteOffset, bytes.length / Int32Array.BYTES_PER_ELEMENT);
  }

  ring(value: number): void {
    Atomics.store(this.#words, RING_AT + this.#position, (this.#lap << VALUE_BITS) | value);
    this.#advance();
  }

  /** The next doorbell, or -1. */
  take(): number {
    const word = Atomics.load(this.#words, RING_AT + this.#position);
    if (word >>> VALUE_BITS !== this.#lap) return -1;
    this.#advance();
    return word & ((1 << VALUE_BITS) - 1);
  }

  /** 0 while awake. Each sleep has a new number, so that it is interrupted only once. */
  get sleep(): number {
    return Atomics.load(this.#words, SLEEPING_AT);
  }

  set sleep(number: number) {
    Atomics.store(this.#words, SLEEPING_AT, number);
  }

  setLive(grantId: number, isLive: boolean): void {
    Atomics.store(this.#words, GRANTS_AT + (grantId % MAX_GRANTS), isLive ? grantId : 0);
  }

  revokeAll(): void {
    this.#words.fill(0, GRANTS_AT);
  }

  isLive(grantId: number): boolean {
    return Atomics.load(this.#words, GRANTS_AT + (grantId % MAX_GRANTS)) === grantId;
  }

  #advance(): void {
    if (++this.#position < RING_LENGTH) return;
    this.#position = 0;
    this.#lap = (this.#lap % LAPS) + 1;
  }
}
