import type { MessageBuffer } from "../memory/pool.js";

/** A MessageBuffer is handed over: it is released for you, and reused only once the message has landed. */
export type OutgoingSection = ArrayBufferView | MessageBuffer;

/** What is sent: JSON, and arrays that arrive as bytes. */
export interface OutgoingMessage<Section = ArrayBufferView> {
  meta?: unknown;
  sections?: readonly Section[] | undefined;
}

/** `Meta` is the receiver's claim, not a check: a peer may send any JSON. */
export interface Message<Meta = unknown> {
  meta: Meta;
  /** Each starts a buffer of its own, unless `into` chose one, so any typed array can view it. */
  sections: Uint8Array[];
}

/** Chooses where sections land. A missing entry gets a fresh buffer; a given one must be long enough. */
export type Placer<Meta = unknown> = (announced: {
  meta: Meta;
  lengths: number[];
}) => readonly (ArrayBufferView | undefined)[] | undefined;

// biome-ignore lint/suspicious/noConfusingVoidType: a handler for `send` returns nothing.
type Answer<Section> = OutgoingMessage<Section> | void;

/** What it returns answers a `call`. The sender is held back while many handlers are unfinished. */
export type Handler<Meta = unknown, Section = ArrayBufferView> = (
  message: Message<Meta>,
) => Answer<Section> | Promise<Answer<Section>>;

/** The same for a connection, which has a pool to take buffers from. */
export type PeerMessage = OutgoingMessage<OutgoingSection>;
export type PeerHandler<Meta = unknown> = Handler<Meta, OutgoingSection>;
