import { Queue } from "../../../base/queue.js";
import { MAX_BATCH_PIECES, type Piece } from "../fabric.js";
import type { Endpoint } from "./endpoint.js";
import { type QueuePair, type Registration, verbs } from "./verbs.js";

/** Work requests posted together. Only the last is signalled, and its completion covers them all. */
export interface Chain {
  isRead: boolean;
  local: Registration;
  /** Added to each piece's local offset. */
  localBase: number;
  remoteAddress: number;
  rkey: number;
  pieces: readonly Piece[];
  immediate: number | null;
  onComplete?: () => void;
}

const encoded = new Float64Array(3 * MAX_BATCH_PIECES);

/** One queue pair's send side. Chains wait here while the device's queue has no room for them. */
export class SendQueue {
  readonly #endpoint: Endpoint;
  readonly #lane: number;
  readonly #waiting = new Queue<Chain>();
  readonly #posted = new Queue<Chain>();
  #freeRequests: number;

  constructor(endpoint: Endpoint, lane: number) {
    this.#endpoint = endpoint;
    this.#lane = lane;
    this.#freeRequests = endpoint.settings.sendQueueDepth;
  }

  get waiting(): number {
    return this.#waiting.length;
  }

  submit(chain: Chain): void {
    this.#waiting.push(chain);
    this.#postWhatFits();
  }

  onCompletion(): void {
    const chain = this.#posted.shift();
    this.#freeRequests += chain?.pieces.length ?? 0;
    this.#postWhatFits();
    chain?.onComplete?.();
  }

  #postWhatFits(): void {
    for (
      let chain = this.#waiting.peek();
      chain && chain.pieces.length <= this.#freeRequests;
      chain = this.#waiting.peek()
    ) {
      this.#waiting.shift();
      this.#post(chain);
      this.#freeRequests -= chain.pieces.length;
      this.#posted.push(chain);
    }
  }

  #post({ isRead, local, localBase, remoteAddress, rkey, pieces, immediate }: Chain): void {
    let at = 0;
    for (const { localOffset, remoteOffset, byteLength } of pieces) {
      encoded[at++] = localBase + localOffset;
      encoded[at++] = remoteAddress + remoteOffset;
      encoded[at++] = byteLength;
    }
    const lane = this.#lane;
    const { handle } = this.#endpoint.pairs[lane] as QueuePair;
    const errno = verbs().post(
      handle,
      lane,
      isRead ? 1 : 0,
      local.handle,
      rkey,
      pieces.length,
      encoded,
      immediate,
    );
    if (errno !== 0) {
      const asked = { lane, requests: pieces.length, free: this.#freeRequests };
      throw this.#endpoint.resources.explain("ibv_post_send", asked, errno);
    }
  }
}
