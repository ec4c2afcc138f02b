import { KIB } from "../../base/bytes.js";
import { RowlaneError } from "../../base/errors.js";
import { Queue } from "../../base/queue.js";
import {
  type Batch,
  type Fabric,
  MAX_BATCH_PIECES,
  type Piece,
  type RemoteMemory,
  revokedError,
} from "../fabrics/fabric.js";
import type { LocalMemory } from "../memory/local-memory.js";

/** Below this, a second lane costs more than it gains. */
const MIN_STRIPE_BYTES = 32 * KIB;
const BATCHES_PER_LANE = 16;
/** Longer than a card takes to run out of retries. */
const DRAIN_GRACE_MS = 3000;

export interface TransferRequest {
  operation: "read" | "write";
  local: LocalMemory;
  remote: RemoteMemory;
  /** Used up as the transfer proceeds. */
  pieces: Piece[];
  /** Called once, when nothing touches the local memory any more. */
  done(error?: RowlaneError): void;
}

interface Transfer extends TransferRequest {
  stripeBytes: number;
  nextPiece: number;
  posted: Set<Batch>;
  error: RowlaneError | undefined;
  grace: NodeJS.Timeout | undefined;
}

/** Cuts transfers into batches and deals them to the least loaded lane, as fast as the lanes drain. */
export class Transfers {
  readonly bytes = { read: 0, write: 0 };
  readonly #fabric: Fabric;
  readonly #onStuck: (error: RowlaneError) => void;
  readonly #lanes: { batches: number; bytes: number }[];
  readonly #waiting = new Queue<Transfer>();
  readonly #unfinished = new Set<Transfer>();
  #postedBytes = 0;
  #failure: RowlaneError | undefined;

  /** `onStuck` must close the fabric: it is the only way to take memory back from a stalled device. */
  constructor(fabric: Fabric, onStuck: (error: RowlaneError) => void) {
    this.#fabric = fabric;
    this.#onStuck = onStuck;
    this.#lanes = Array.from({ length: fabric.lanes }, () => ({ batches: 0, bytes: 0 }));
  }

  get isBusy(): boolean {
    return this.#unfinished.size > 0;
  }

  /** Returns a function that cancels it. */
  start({ operation, local, remote, pieces, done }: TransferRequest): (reason: RowlaneError) => void {
    const totalBytes = pieces.reduce((sum, piece) => sum + piece.byteLength, 0);
    const transfer: Transfer = {
      operation,
      local,
      remote,
      pieces,
      done,
      stripeBytes: this.#stripeBytesFor(local, totalBytes),
      nextPiece: 0,
      posted: new Set(),
      error: this.#failure,
      grace: undefined,
    };
    local.region?.hold();
    this.#unfinished.add(transfer);
    this.#waiting.push(transfer);
    this.#dispatch();
    return (reason) => this.#cancel(transfer, reason);
  }

  /** The fabric has closed. A transfer that is still waiting for its grant fails when it starts. */
  failAll(error: RowlaneError): void {
    this.#failure = error;
    this.#waiting.drain();
    for (const transfer of this.#unfinished) {
      transfer.error ??= error;
      transfer.posted.clear();
      this.#finishIfIdle(transfer);
    }
  }

  /** Lanes that other transfers keep busy gain nothing from a stripe of this one, and each costs a completion. */
  #stripeBytesFor(local: LocalMemory, totalBytes: number): number {
    const fabric = this.#fabric;
    const atOnceBytes = Math.min(totalBytes, fabric.windowBytes);
    const lanes = Math.round((fabric.lanes * atOnceBytes) / (this.#postedBytes + atOnceBytes)) || 1;
    const shareBytes = Math.max(MIN_STRIPE_BYTES, Math.ceil(atOnceBytes / lanes));
    return Math.min(shareBytes, fabric.maxBatchBytes(local), totalBytes);
  }

  #dispatch(): void {
    for (let transfer = this.#waiting.peek(); transfer; transfer = this.#waiting.peek()) {
      if (transfer.error || transfer.nextPiece === transfer.pieces.length) {
        this.#waiting.shift();
        this.#finishIfIdle(transfer);
      } else if (!transfer.remote.isAttached) {
        transfer.error = revokedError();
      } else {
        const lane = this.#laneWithRoom(transfer.stripeBytes);
        if (lane < 0) return;
        this.#post(lane, transfer);
      }
    }
  }

  #laneWithRoom(byteLength: number): number {
    if (this.#postedBytes > 0 && this.#postedBytes + byteLength > this.#fabric.windowBytes) return -1;
    let best = -1;
    let leastBytes = Number.POSITIVE_INFINITY;
    this.#lanes.forEach(({ batches, bytes }, lane) => {
      if (batches >= BATCHES_PER_LANE || bytes >= leastBytes) return;
      best = lane;
      leastBytes = bytes;
    });
    return best;
  }

  #post(lane: number, transfer: Transfer): void {
    const pieces = cutStripe(transfer);
    const byteLength = pieces.reduce((sum, piece) => sum + piece.byteLength, 0);
    const load = this.#lanes[lane] as { batches: number; bytes: number };
    const { operation, local, remote } = transfer;
    const done = (error?: RowlaneError): void => {
      load.batches--;
      load.bytes -= byteLength;
      this.#postedBytes -= byteLength;
      if (!error && !batch.isAbandoned) this.bytes[operation] += byteLength;
      transfer.error ??= error;
      transfer.posted.delete(batch);
      this.#finishIfIdle(transfer);
      this.#dispatch();
    };
    const batch: Batch = { operation, local, remote, pieces, byteLength, isAbandoned: false, done };
    load.batches++;
    load.bytes += byteLength;
    this.#postedBytes += byteLength;
    transfer.posted.add(batch);
    this.#fabric.post(lane, batch);
  }

  #cancel(transfer: Transfer, reason: RowlaneError): void {
    if (!this.#unfinished.has(transfer)) return;
    transfer.error ??= reason;
    for (const batch of transfer.posted) {
      batch.isAbandoned = true;
      if (this.#fabric.abandon(batch)) transfer.posted.delete(batch);
    }
    if (transfer.posted.size > 0) {
      const stuck = new RowlaneError(
        "ERR_RDMA_LINK",
        "A cancelled transfer did not drain from its queue pair",
      );
      transfer.grace ??= setTimeout(() => this.#onStuck(stuck), DRAIN_GRACE_MS);
    }
    this.#finishIfIdle(transfer);
    this.#dispatch();
  }

  #finishIfIdle(transfer: Transfer): void {
    const hasMore = !transfer.error && transfer.nextPiece < transfer.pieces.length;
    if (hasMore || transfer.posted.size > 0 || !this.#unfinished.delete(transfer)) return;
    clearTimeout(transfer.grace);
    transfer.local.region?.letGo();
    transfer.done(transfer.error);
  }
}

function cutStripe(transfer: Transfer): Piece[] {
  const stripe: Piece[] = [];
  let roomBytes = transfer.stripeBytes;
  for (let piece = transfer.pieces[transfer.nextPiece]; piece; piece = transfer.pieces[transfer.nextPiece]) {
    if (roomBytes === 0 || stripe.length === MAX_BATCH_PIECES) break;
    const byteLength = Math.min(piece.byteLength, roomBytes);
    stripe.push({ localOffset: piece.localOffset, remoteOffset: piece.remoteOffset, byteLength });
    roomBytes -= byteLength;
    piece.localOffset += byteLength;
    piece.remoteOffset += byteLength;
    piece.byteLength -= byteLength;
    if (piece.byteLength === 0) transfer.nextPiece++;
  }
  return stripe;
}
