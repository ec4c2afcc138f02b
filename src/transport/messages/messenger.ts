import { Deadline } from "../../base/deadline.js";
import { messageOf, quote, RowlaneError } from "../../base/errors.js";
import { validate } from "../../base/validate.js";
import { fromWireError, toWireError } from "../../base/wire-error.js";
import type { NoticeTag } from "../peer.js";
import {
  encodeFrame,
  type Frame,
  fitsWindow,
  MAX_NAME_LENGTH,
  type MessageFrame,
  noticeTagSchema,
  windowCost,
} from "./frames.js";
import { type Arrival, Inbox } from "./inbox.js";
import type { MessageLink } from "./link.js";
import type { Message, PeerHandler, PeerMessage, Placer } from "./message.js";
import { Outbox, Parcel } from "./outbox.js";
import { releaseBuffers, sectionsOf } from "./routing.js";

export interface RequestOptions {
  timeoutMs: number;
  signal: AbortSignal | undefined;
  into?: Placer | undefined;
}

interface PendingCall {
  into: Placer | undefined;
  /** Whether the peer has acknowledged the call, which it does before it replies. */
  hasLanded: boolean;
  reply: Arrival | undefined;
  /** Set once the caller has given up. */
  refusal: RowlaneError | undefined;
  settle(error: RowlaneError | undefined, reply?: Message): void;
}

function handlerError(error: unknown, name: string): RowlaneError {
  if (error instanceof RowlaneError) return error;
  return new RowlaneError(
    "ERR_HANDLER_FAILED",
    `The handler for ${quote(name)} threw ${quote(messageOf(error), 1000)}`,
    { cause: error },
  );
}

/** Unchanged, the error would tell the caller to correct its own message. */
function unsendableReply({ code, problem }: RowlaneError, name = ""): RowlaneError {
  return new RowlaneError(
    code,
    `The handler for ${quote(name)} gave a reply that cannot be sent. ${problem}`,
    {
      remedy: code === "ERR_INVALID_ARGUMENT" ? "Correct the handler on the other end." : undefined,
    },
  );
}

export function checkName(name: string): void {
  if (typeof name === "string" && name.length <= MAX_NAME_LENGTH) return;
  throw new RowlaneError(
    "ERR_INVALID_ARGUMENT",
    `A message's name is a string of at most ${MAX_NAME_LENGTH} characters`,
  );
}

/** Sends, calls, replies and notices, over an outbox and an inbox. */
export class Messenger {
  readonly outbox: Outbox;
  readonly inbox: Inbox;
  readonly handlers = new Map<string, { handler: PeerHandler; into: Placer | undefined }>();
  onNotice: (tag: NoticeTag) => void = () => {};
  readonly #link: MessageLink;
  readonly #calls = new Map<number, PendingCall>();
  /** The peer's messages that count against its window. */
  readonly #held = { messages: 0, bytes: 0 };
  #failure: RowlaneError | undefined;

  constructor(link: MessageLink) {
    this.#link = link;
    this.outbox = new Outbox(link);
    this.inbox = new Inbox(link, (arrival) => this.#deliver(arrival));
  }

  /** A call resolves with its reply; anything else resolves once the peer has all of it. */
  request(
    type: "send" | "call" | "notice",
    name: string,
    message: PeerMessage,
    options: RequestOptions,
  ): Promise<Message | undefined> {
    const outcome = new Promise<Message | undefined>((resolve, reject) => {
      if (this.#failure) throw this.#failure;
      checkName(name);
      const sections = sectionsOf(message, this.#link.maxMessageBytes);
      const settle: PendingCall["settle"] = (error, reply) => {
        deadline.end();
        if (error) reject(error);
        else resolve(reply);
      };
      const call: PendingCall = {
        into: options.into,
        hasLanded: false,
        reply: undefined,
        refusal: undefined,
        settle,
      };
      const parcel = new Parcel(
        this.outbox.nextId(),
        { type, name, meta: message.meta },
        sections,
        (error) => {
          call.hasLanded = true;
          if (!error && type === "call") return;
          this.#calls.delete(parcel.id);
          settle(call.refusal ?? error);
        },
      );
      const expire = (error: RowlaneError): void => {
        call.refusal = error;
        this.outbox.cancel(parcel);
        if (call.reply) this.inbox.abandon(call.reply, error, () => settle(error));
        else settle(error);
      };
      const deadline = new Deadline(`The ${type} ${quote(name)}`, options.timeoutMs, options.signal, {
        expire,
      });
      if (type === "call") this.#calls.set(parcel.id, call);
      this.outbox.submit(parcel);
    });
    releaseBuffers(message);
    return outcome;
  }

  onFrame(frame: Frame & { kind: "message" | "ack" | "credit" }, inline: Uint8Array): void {
    if (frame.kind === "message") {
      if (frame.type === "reply") this.#acceptReply(frame, inline);
      else this.#acceptRequest(frame, inline);
      this.inbox.deliverWhatIsWhole();
      return;
    }
    if (frame.kind === "ack") this.outbox.onAck(frame.id, frame.error && fromWireError(frame.error));
    if (frame.kind === "credit" || !frame.held) this.outbox.returnCredit(frame.id);
  }

  failAll(error: RowlaneError): void {
    this.#failure = error;
    this.inbox.close();
    this.outbox.failAll(error);
    for (const call of this.#calls.values()) call.settle(call.refusal ?? error);
    this.#calls.clear();
  }

  #write(frame: Frame): void {
    this.#link.control.write([encodeFrame(frame)]);
  }

  #acceptReply(frame: MessageFrame, inline: Uint8Array): void {
    const call = this.#calls.get(frame.replyTo ?? 0);
    if (!call?.hasLanded || call.reply) throw new RowlaneError("ERR_PROTOCOL", "The peer replied to no call");
    call.reply = this.inbox.accept(
      frame,
      inline,
      call.into,
      call.refusal ?? (frame.error && fromWireError(frame.error)),
    );
  }

  #acceptRequest(frame: MessageFrame, inline: Uint8Array): void {
    if (frame.type === "notice") validate(noticeTagSchema, frame.meta, "ERR_PROTOCOL", "notice");
    const held = this.#held;
    const costBytes = windowCost(frame);
    if (!fitsWindow(held.messages, held.bytes, costBytes)) {
      throw new RowlaneError("ERR_PROTOCOL", "The peer sent more than its window allows");
    }
    held.messages++;
    held.bytes += costBytes;
    const entry = this.handlers.get(frame.name ?? "");
    const refusal =
      entry || frame.type === "notice"
        ? undefined
        : new RowlaneError("ERR_NO_HANDLER", `The peer has no handler for ${quote(frame.name ?? "")}`);
    this.inbox.accept(frame, inline, frame.type === "notice" ? undefined : entry?.into, refusal);
  }

  #unhold(frame: MessageFrame): void {
    this.#held.messages--;
    this.#held.bytes -= windowCost(frame);
  }

  #deliver({ frame, sections, error }: Arrival): void {
    const { id, type, meta, replyTo = 0 } = frame;
    if (type === "reply") {
      // This acknowledgement frees the call's share of the window at the other end.
      this.#write({ kind: "ack", id });
      this.#calls.get(replyTo)?.settle(error, { meta, sections });
      this.#calls.delete(replyTo);
      this.outbox.returnCredit(replyTo);
    } else if (error || type === "notice") {
      this.#unhold(frame);
      this.#write({ kind: "ack", id, error: error && toWireError(error) });
      if (!error) this.onNotice(meta as NoticeTag);
    } else {
      this.#write({ kind: "ack", id, held: true });
      void this.#handle(frame, { meta, sections });
    }
  }

  async #handle(frame: MessageFrame, message: Message): Promise<void> {
    const name = frame.name ?? "";
    let reply: PeerMessage = {};
    try {
      reply = (await this.handlers.get(name)?.handler(message)) ?? reply;
      if (frame.type === "call") this.#reply(frame, reply, undefined);
    } catch (thrown) {
      const error = handlerError(thrown, name);
      if (frame.type === "call") this.#reply(frame, {}, error);
      else this.#link.logger.error({ err: error }, "a message handler failed");
    }
    releaseBuffers(reply);
    if (frame.type === "call") return;
    this.#unhold(frame);
    this.#write({ kind: "credit", id: frame.id });
  }

  #reply(call: MessageFrame, reply: PeerMessage, error: RowlaneError | undefined): void {
    if (this.#failure) return;
    let sections: Uint8Array[];
    try {
      sections = sectionsOf(reply, this.#link.maxMessageBytes);
    } catch (thrown) {
      throw thrown instanceof RowlaneError ? unsendableReply(thrown, call.name) : thrown;
    }
    const envelope = {
      type: "reply",
      replyTo: call.id,
      meta: reply.meta,
      error: error && toWireError(error),
    } as const;
    const parcel = new Parcel(this.outbox.nextId(), envelope, sections, (failure) => {
      if (failure && parcel.state === "queued") this.#reply(call, {}, unsendableReply(failure, call.name));
      else this.#unhold(call);
    });
    this.outbox.submit(parcel);
  }
}
