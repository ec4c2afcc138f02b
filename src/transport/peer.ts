import type { EventEmitter } from "node:events";
import type { WaitOptions } from "../base/deadline.js";
import type { RowlaneError } from "../base/errors.js";
import type { ConnectionInfo } from "./handshake/info.js";
import type { Access, Grant } from "./memory/grants.js";
import type { MessageBuffer, PoolStats } from "./memory/pool.js";
import type { Region } from "./memory/region.js";
import type { BytesByRoute } from "./messages/link.js";
import type { Message, PeerHandler, PeerMessage, Placer } from "./messages/message.js";
import type { Ranges } from "./transfer/ranges.js";

export type NoticeTag = number | string;

export interface ReadOptions extends Ranges, WaitOptions {}

export interface WriteOptions extends ReadOptions {
  /** The target gets a "notice" event with this tag once every byte has landed. */
  notice?: NoticeTag | undefined;
}

export interface CallOptions<Meta = unknown> extends WaitOptions {
  /** Chooses where the reply's sections land. */
  into?: Placer<Meta> | undefined;
}

export interface PeerStats {
  /** Bytes of message sections. */
  sent: BytesByRoute;
  received: BytesByRoute;
  /** Bytes of one-sided transfers that this end started, pulls included. */
  writtenBytes: number;
  readBytes: number;
  /** Bytes that took an extra copy, into the pool or through RDMA staging. */
  copiedBytes: number;
  pool: PoolStats;
}

export interface PeerEvents {
  notice: [{ tag: NoticeTag }];
  /** Without an error if either end closed it on purpose. */
  close: [error: RowlaneError | undefined];
}

/** One end of a connection. It behaves the same on RDMA, shared memory and TCP. */
export interface Peer extends EventEmitter<PeerEvents>, AsyncDisposable {
  readonly info: ConnectionInfo;
  readonly closed: boolean;

  /** Lets the peer reach `region`, by default only to read. Send it the grant's descriptor. */
  grant(region: Region, options?: { access?: Access | undefined }): Grant;
  /** `remote` is a grant's descriptor. It comes from the peer, so it is checked here. */
  write(local: Region | ArrayBufferView, remote: unknown, options?: WriteOptions): Promise<void>;
  read(local: Region | ArrayBufferView, remote: unknown, options?: ReadOptions): Promise<void>;

  handle<Meta = unknown>(
    name: string,
    handler: PeerHandler<Meta>,
    options?: { into?: Placer<Meta> | undefined },
  ): void;
  /** Resolves once the peer has the whole message. */
  send(name: string, message?: PeerMessage, options?: WaitOptions): Promise<void>;
  /** Resolves with what the peer's handler returns. */
  call<Meta = unknown>(
    name: string,
    message?: PeerMessage,
    options?: CallOptions<Meta>,
  ): Promise<Message<Meta>>;
  /** A buffer to build a section in. Release it, or hand it over as a section. */
  allocate(byteLength: number): MessageBuffer;

  /** Crosses the fabric and back. */
  ping(options?: WaitOptions): Promise<void>;
  stats(): PeerStats;
  /** Gives messages in flight a moment to land, then fails what is left. */
  close(): Promise<void>;
}
