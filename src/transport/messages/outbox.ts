import { totalBytes } from "../../base/bytes.js";
import { arrayTakenAway } from "../../base/detached.js";
import { RowlaneError, toRowlaneError } from "../../base/errors.js";
import { Queue } from "../../base/queue.js";
import { DOORBELL } from "../fabrics/fabric.js";
import { type Block, holdMemory } from "../memory/pool.js";
import { encodeFrame, fitsWindow, type MessageFrame } from "./frames.js";
import type { BytesByRoute, MessageLink } from "./link.js";
import { routeSections } from "./routing.js";

type Envelope = Omit<MessageFrame, "kind" | "id" | "sections">;

/** A message on its way out. */
export class Parcel {
  readonly id: number;
  state: "queued" | "sent" | "cancelled" = "queued";
  blocks: Block[] = [];
  holds: ReturnType<typeof holdMemory>[] = [];
  readonly costBytes: number;
  readonly envelope: Envelope;
  readonly sections: readonly Uint8Array[];
  /** Called once: when the receiver has all of it, or never will. */
  readonly onLanded: (error?: RowlaneError) => void;

  constructor(id: number, envelope: Envelope, sections: readonly Uint8Array[], onLanded: Parcel["onLanded"]) {
    this.id = id;
    this.envelope = envelope;
    this.sections = sections;
    this.onLanded = onLanded;
    this.costBytes = totalBytes(sections);
  }
}

/** Sends messages in order, as the receiver's window allows. */
export class Outbox {
  readonly sentBytes: BytesByRoute = { inline: 0, data: 0, pulled: 0 };
  copiedBytes = 0;
  /** Called whenever the last message in flight has landed. */
  onIdle: () => void = () => {};
  readonly #link: MessageLink;
  readonly #queued = new Queue<Parcel>();
  readonly #inFlight = new Map<number, Parcel>();
  /** Each message's cost, by id, until the receiver has handled it. */
  readonly #window = new Map<number, number>();
  #windowBytes = 0;
  #lastId = 0;

  constructor(link: MessageLink) {
    this.#link = link;
  }

  get isIdle(): boolean {
    return this.#inFlight.size === 0 && this.#queued.length === 0;
  }

  nextId(): number {
    return ++this.#lastId;
  }

  submit(parcel: Parcel): void {
    // Releasing a region or a buffer meanwhile must not change the message.
    parcel.holds = parcel.sections.map(holdMemory);
    // A reply is bounded by the call that it answers; making it wait could deadlock both ends.
    if (parcel.envelope.type === "reply") this.#transmit(parcel);
    else this.#queued.push(parcel);
    this.#sendWhatFits();
  }

  /** Afterwards the caller's arrays are its own again. A message that has started out still arrives whole. */
  cancel(parcel: Parcel): void {
    if (parcel.state === "queued") parcel.state = "cancelled";
    else this.#link.data.copyBacklog();
    this.#sendWhatFits();
  }

  onAck(id: number, error: RowlaneError | undefined): void {
    const parcel = this.#inFlight.get(id);
    if (!parcel)
      throw new RowlaneError("ERR_PROTOCOL", "The peer acknowledged a message that is not in flight");
    this.#inFlight.delete(id);
    this.#finish(parcel, error);
    if (this.isIdle) this.onIdle();
  }

  returnCredit(id: number): void {
    this.#windowBytes -= this.#window.get(id) ?? 0;
    this.#window.delete(id);
    this.#sendWhatFits();
  }

  failAll(error: RowlaneError): void {
    const parcels = [...this.#inFlight.values(), ...this.#queued.drain()];
    this.#inFlight.clear();
    for (const parcel of parcels) this.#finish(parcel, error);
    this.onIdle();
  }

  #sendWhatFits(): void {
    for (let parcel = this.#queued.peek(); parcel; parcel = this.#queued.peek()) {
      if (parcel.state === "queued" && !fitsWindow(this.#window.size, this.#windowBytes, parcel.costBytes))
        return;
      this.#queued.shift();
      if (parcel.state === "cancelled")
        this.#finish(parcel, new RowlaneError("ERR_ABORTED", "It was never sent"));
      else if (totalBytes(parcel.sections) !== parcel.costBytes) this.#finish(parcel, arrayTakenAway());
      else this.#transmit(parcel);
    }
  }

  #transmit(parcel: Parcel): void {
    const { control, data, fabric, pool, checksums } = this.#link;
    const { id, envelope } = parcel;
    const routed = routeSections(parcel.sections, pool, checksums);
    parcel.blocks = routed.blocks;
    let frame: Uint8Array;
    try {
      frame = encodeFrame({ kind: "message", id, ...envelope, sections: routed.sections }, routed.inline);
    } catch (error) {
      this.#finish(parcel, toRowlaneError(error));
      return;
    }
    parcel.state = "sent";
    this.#inFlight.set(id, parcel);
    if (envelope.type !== "reply") {
      this.#window.set(id, parcel.costBytes);
      this.#windowBytes += parcel.costBytes;
    }
    for (const { route, length } of routed.sections) this.sentBytes[route] += length;
    this.copiedBytes += routed.copiedBytes;
    // Only a doorbell on its own lane shows that a write is visible at the target.
    if (envelope.type === "notice")
      for (let lane = 0; lane < fabric.lanes; lane++) fabric.ring(lane, DOORBELL.notice);
    control.write([frame]);
    if (routed.data.length > 0) data.write(routed.data);
  }

  #finish(parcel: Parcel, error: RowlaneError | undefined): void {
    for (const block of parcel.blocks) this.#link.pool.letGo(block);
    for (const letGo of parcel.holds) letGo?.();
    parcel.onLanded(error);
  }
}
