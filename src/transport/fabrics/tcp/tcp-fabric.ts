import { dataViewOf, MIB } from "../../../base/bytes.js";
import { RowlaneError } from "../../../base/errors.js";
import { layout, readU64, writeU64 } from "../../../base/layout.js";
import { Queue } from "../../../base/queue.js";
import type { OwnRegion } from "../../memory/region.js";
import type { Stream } from "../../sockets/stream.js";
import {
  type Batch,
  CONTROL_WORD_BYTES,
  type Exposure,
  Fabric,
  type MemoryKey,
  type Mirror,
  type RemoteMemory,
  revokedError,
} from "../fabric.js";

const BATCH_BYTES = 2 * MIB;
const frame = layout({ kind: 4, grantId: 4, offset: 8, byteLength: 4, value: 4 });
const { offsets: AT, sizeBytes: HEADER_BYTES } = frame;

/**
 * `write` and `data` are followed by their bytes. `sync` ends a batch and is answered by `synced`,
 * whose value is 1 if any piece was refused. A refused `read` is answered by `data` with no bytes.
 */
const KIND = { write: 1, read: 2, data: 3, sync: 4, synced: 5, doorbell: 6 } as const;
const MAX_PIECE_BYTES = 16 * MIB;

function header(
  kind: number,
  grantId: number,
  offset: number,
  byteLength: number,
  value: number,
): Uint8Array {
  const bytes = Buffer.allocUnsafe(HEADER_BYTES);
  bytes.writeUInt32LE(kind, AT.kind);
  bytes.writeUInt32LE(grantId, AT.grantId);
  writeU64(dataViewOf(bytes), AT.offset, offset);
  bytes.writeUInt32LE(byteLength, AT.byteLength);
  bytes.writeUInt32LE(value, AT.value);
  return bytes;
}

function framesOf({ operation, local, remote, pieces }: Batch): Uint8Array[] {
  const chunks: Uint8Array[] = [];
  for (const { localOffset, remoteOffset, byteLength } of pieces) {
    chunks.push(header(KIND[operation], remote.key.id, remoteOffset, byteLength, 0));
    if (operation === "write") chunks.push(local.bytes(localOffset, byteLength));
  }
  chunks.push(header(KIND.sync, 0, 0, 0, 0));
  return chunks;
}

/** The target's event loop does what a network card would: it checks each range and moves the bytes. */
export class TcpFabric extends Fabric {
  readonly name = "tcp";
  readonly lanes = 1;
  readonly windowBytes = 2 * BATCH_BYTES;
  readonly readsDirectly = false;
  readonly sharesMemory = false;

  readonly #stream: Stream;
  readonly #header = new Uint8Array(new ArrayBuffer(HEADER_BYTES));
  readonly #headerView = dataViewOf(this.#header);
  readonly #exposed = new Map<number, { region: OwnRegion; writable: boolean }>();
  readonly #posted = new Queue<Batch>();
  #piecesRead = 0;
  #refusedSinceSync = false;
  #isServingPeer = false;
  /** Whose memory the socket is being read into: a grant's id, or a batch. */
  #landing: number | Batch | undefined;

  constructor(stream: Stream) {
    super();
    this.#stream = stream;
    stream.onFailure = (error) => this.fail(error);
    stream.onInput = () => this.wake();
    this.#expectHeader();
  }

  override get isServingPeer(): boolean {
    return this.#isServingPeer;
  }

  protected exposeAs(key: MemoryKey, region: OwnRegion): Exposure {
    this.#exposed.set(key.id, { region, writable: key.writable });
    const revoke = (): void => {
      this.#exposed.delete(key.id);
      this.#stream.copyBacklog();
      if (this.#landing !== key.id) return;
      this.#stream.dropTarget();
      this.#refusedSinceSync = true;
    };
    return { key, revoke };
  }

  async attach(key: MemoryKey): Promise<RemoteMemory> {
    return { key, isAttached: true };
  }

  mirror({ key }: RemoteMemory): Mirror {
    const bytes = new Uint8Array(key.byteLength);
    const publish: Mirror["publish"] = (_lane, offset, byteLength, wordOffset, doorbell) => {
      this.#stream.write([
        header(KIND.write, key.id, offset, byteLength, 0),
        bytes.subarray(offset, offset + byteLength),
        header(KIND.write, key.id, wordOffset, CONTROL_WORD_BYTES, 0),
        bytes.subarray(wordOffset, wordOffset + CONTROL_WORD_BYTES),
        header(KIND.doorbell, 0, 0, 0, doorbell),
      ]);
    };
    return { bytes, publish };
  }

  ring(_lane: number, value: number): void {
    this.#stream.write([header(KIND.doorbell, 0, 0, 0, value)]);
  }

  maxBatchBytes(): number {
    return BATCH_BYTES;
  }

  post(_lane: number, batch: Batch): void {
    if (this.hasFailed) return;
    try {
      const frames = framesOf(batch);
      this.#posted.push(batch);
      this.#stream.write(frames);
      this.wake();
    } catch (error) {
      this.fail(error);
    }
  }

  abandon(batch: Batch): boolean {
    if (batch.operation === "write") this.#stream.copyBacklog();
    else if (this.#landing === batch) this.#stream.dropTarget();
    return true;
  }

  protected progress(): boolean {
    const hasSent = this.#stream.push();
    return this.#stream.pump() || hasSent;
  }

  protected dispose(): void {
    this.#stream.close();
    this.#exposed.clear();
    this.#posted.drain();
  }

  readonly #expectHeader = (): void => {
    this.#landing = undefined;
    this.#stream.expect(this.#header, 0, HEADER_BYTES, this.#onHeader);
  };

  readonly #onHeader = (): void => {
    const view = this.#headerView;
    const kind = view.getUint32(AT.kind, true);
    const grantId = view.getUint32(AT.grantId, true);
    const offset = readU64(view, AT.offset);
    const byteLength = view.getUint32(AT.byteLength, true);
    const value = view.getUint32(AT.value, true);
    if (byteLength > MAX_PIECE_BYTES)
      throw new RowlaneError("ERR_PROTOCOL", "The peer sent an oversized piece");
    this.#isServingPeer = kind === KIND.write || kind === KIND.read || kind === KIND.sync;
    switch (kind) {
      case KIND.write:
        this.#land(grantId, this.#reach(grantId, offset, byteLength, true), byteLength);
        return;
      case KIND.data:
        this.#onData(byteLength);
        return;
      case KIND.read: {
        const bytes = this.#reach(grantId, offset, byteLength, false) ?? new Uint8Array(0);
        this.#stream.write([header(KIND.data, 0, 0, bytes.length, 0), bytes]);
        break;
      }
      case KIND.sync:
        this.#stream.write([header(KIND.synced, 0, 0, 0, this.#refusedSinceSync ? 1 : 0)]);
        this.#refusedSinceSync = false;
        break;
      case KIND.synced:
        this.#onSynced(value !== 0);
        break;
      case KIND.doorbell:
        this.onDoorbell(0, value);
        break;
      default:
        throw new RowlaneError("ERR_PROTOCOL", `The peer sent a frame of unknown kind ${kind}`);
    }
    this.#expectHeader();
  };

  #reach(grantId: number, offset: number, byteLength: number, toWrite: boolean): Uint8Array | undefined {
    const exposed = this.#exposed.get(grantId);
    if (exposed && (exposed.writable || !toWrite) && offset + byteLength <= exposed.region.byteLength) {
      return exposed.region.pages.bytes(offset, byteLength);
    }
    this.#refusedSinceSync = true;
    return undefined;
  }

  #land(owner: number | Batch, target: Uint8Array | undefined, byteLength: number): void {
    this.#landing = owner;
    this.#stream.expect(target, 0, byteLength, this.#expectHeader);
  }

  #onData(byteLength: number): void {
    const batch = this.#posted.peek();
    const piece = batch?.operation === "read" ? batch.pieces[this.#piecesRead++] : undefined;
    if (!batch || !piece || (byteLength !== 0 && byteLength !== piece.byteLength)) {
      throw new RowlaneError("ERR_PROTOCOL", "The peer sent data that was not asked for");
    }
    this.#land(
      batch,
      batch.isAbandoned ? undefined : batch.local.bytes(piece.localOffset, byteLength),
      byteLength,
    );
  }

  #onSynced(wasRefused: boolean): void {
    const batch = this.#posted.shift();
    if (!batch || (batch.operation === "read" && this.#piecesRead !== batch.pieces.length)) {
      throw new RowlaneError("ERR_PROTOCOL", "The peer confirmed a batch that it has not done");
    }
    this.#piecesRead = 0;
    batch.done(wasRefused ? revokedError() : undefined);
  }
}
