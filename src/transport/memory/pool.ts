import { alignUp } from "../../base/bytes.js";
import { RowlaneError } from "../../base/errors.js";
import type { Logger } from "../../base/logger.js";
import { MAX_MESSAGE_BYTES } from "../settings.js";
import type { Grants } from "./grants.js";
import { OwnRegion } from "./region.js";

const BLOCK_ALIGNMENT = 64;

/** A place to build a section. One from the pool is pulled by the receiver without a copy. */
export interface MessageBuffer extends Disposable {
  readonly bytes: Uint8Array;
  /** False if it came from the heap instead, which costs only speed. */
  readonly pooled: boolean;
  release(): void;
}

export class OwnBuffer implements MessageBuffer {
  readonly bytes: Uint8Array;
  readonly pooled: boolean;
  released = false;
  readonly #returnToPool: (() => void) | undefined;

  constructor(bytes: Uint8Array, returnToPool: (() => void) | undefined) {
    this.bytes = bytes;
    this.pooled = returnToPool !== undefined;
    this.#returnToPool = returnToPool;
  }

  release(): void {
    if (this.released) return;
    this.released = true;
    this.#returnToPool?.();
  }

  [Symbol.dispose](): void {
    this.release();
  }
}

/** Part of the pool, in use until its last holder lets go. */
export interface Block {
  readonly offset: number;
  readonly bytes: Uint8Array;
  holds: number;
}

export interface PoolStats {
  byteLength: number;
  usedBytes: number;
  /** Buffers and sections that the pool had no room for. */
  fallbacks: number;
}

const pools = new WeakMap<OwnRegion, Pool>();

/** Keeps a section's region, and its block in any pool, from being freed or reused. Returns the way to let go. */
export function holdMemory(section: Uint8Array): (() => void) | undefined {
  const region = OwnRegion.locate(section)?.region;
  if (!region) return undefined;
  const pool = pools.get(region);
  const block = pool?.holdAround(section)?.block;
  if (block) return () => pool.letGo(block);
  region.hold();
  return () => region.letGo();
}

/** Message buffers that one peer may read. Set up on first use, since on RDMA it is locked in memory. */
export class Pool {
  readonly #grants: Grants;
  readonly #sizeBytes: () => number;
  readonly #logger: Logger;
  /** In order of offset. */
  readonly #blocks: Block[] = [];
  #region: OwnRegion | undefined;
  #state: "unopened" | "open" | "unwanted" | "unavailable" = "unopened";
  #fallbacks = 0;
  grantId = 0;

  constructor(grants: Grants, sizeBytes: () => number, logger: Logger) {
    this.#grants = grants;
    this.#sizeBytes = sizeBytes;
    this.#logger = logger;
  }

  allocate(byteLength: number): MessageBuffer {
    if (!Number.isInteger(byteLength) || byteLength < 0 || byteLength > MAX_MESSAGE_BYTES) {
      throw new RowlaneError(
        "ERR_INVALID_ARGUMENT",
        `A buffer takes 0 to 2^31 bytes, not ${String(byteLength)}`,
      );
    }
    const block = byteLength > 0 ? this.take(byteLength) : undefined;
    if (!block) return new OwnBuffer(new Uint8Array(byteLength), undefined);
    return new OwnBuffer(block.bytes, () => this.letGo(block));
  }

  /** The lowest gap that fits, which keeps the touched part of the pool small. */
  take(byteLength: number): Block | undefined {
    if (this.#state === "unopened") this.#open();
    let offset = 0;
    let index = 0;
    for (const block of this.#blocks) {
      if (block.offset - offset >= byteLength) break;
      offset = alignUp(block.offset + block.bytes.length, BLOCK_ALIGNMENT);
      index++;
    }
    const region = this.#region;
    if (!region || region.released || offset + byteLength > region.byteLength) {
      if (this.#state !== "unwanted") this.#fallbacks++;
      return undefined;
    }
    const block = { offset, bytes: region.view(Uint8Array, offset, byteLength), holds: 1 };
    this.#blocks.splice(index, 0, block);
    region.hold();
    return block;
  }

  /** If `section` lies in a block that is in use, holds that block and says where the section starts. */
  holdAround(section: Uint8Array): { block: Block; offset: number } | undefined {
    const place = OwnRegion.locate(section);
    if (!place || place.region !== this.#region) return undefined;
    const offset = place.byteOffset;
    const block = this.#blocks.findLast((candidate) => candidate.offset <= offset);
    if (!block || offset + section.length > block.offset + block.bytes.length) return undefined;
    block.holds++;
    return { block, offset };
  }

  letGo(block: Block): void {
    if (--block.holds > 0) return;
    this.#blocks.splice(this.#blocks.indexOf(block), 1);
    this.#region?.letGo();
  }

  stats(): PoolStats {
    const usedBytes = this.#blocks.reduce((sum, block) => sum + block.bytes.length, 0);
    return { byteLength: this.#region?.byteLength ?? 0, usedBytes, fallbacks: this.#fallbacks };
  }

  /** Buffers that the user still holds keep their contents. */
  close(): void {
    this.#state = "unavailable";
    this.#region?.release();
  }

  #open(): void {
    const byteLength = this.#sizeBytes();
    this.#state = byteLength === 0 ? "unwanted" : "unavailable";
    if (byteLength === 0) return;
    try {
      this.#region = new OwnRegion(byteLength);
      this.grantId = this.#grants.grant(this.#region, "read").descriptor.id;
      pools.set(this.#region, this);
      this.#state = "open";
    } catch (error) {
      this.#region?.release();
      this.#region = undefined;
      this.#logger.warn({ err: error }, "no message pool; large sections will take the data socket");
    }
  }
}
