import { crc32 } from "@node-rs/crc32";
import { bytesOf, unfilledBytes } from "../../base/bytes.js";
import { RowlaneError, toRowlaneError } from "../../base/errors.js";
import { Queue } from "../../base/queue.js";
import { localMemoryOf } from "../memory/local-memory.js";
import { planRanges } from "../transfer/ranges.js";
import { type MessageFrame, type Section, windowCost } from "./frames.js";
import type { BytesByRoute, MessageLink } from "./link.js";
import type { Placer } from "./message.js";

/** A message whose sections are still landing. */
export interface Arrival {
  readonly frame: MessageFrame;
  sections: Uint8Array[];
  /** Once set, nothing more is stored. */
  error: RowlaneError | undefined;
  /** Sections on their way, on any route. */
  outstanding: number;
  /** Pulls that may still write to `sections`, each as the function that cancels it. */
  readonly pulls: Set<(reason: RowlaneError) => void>;
  onUntouched: (() => void) | undefined;
}

function place(frame: MessageFrame, placer: Placer | undefined): Uint8Array[] {
  const lengths = frame.sections.map(({ length }) => length);
  const chosen = placer?.({ meta: frame.meta, lengths }) ?? [];
  return lengths.map((length, index) => {
    const array = chosen[index];
    if (array === undefined) return unfilledBytes(length);
    if (!ArrayBuffer.isView(array) || array.byteLength < length) {
      throw new RowlaneError(
        "ERR_INVALID_ARGUMENT",
        `\`into\` gave no typed array of ${length} bytes for section ${index}`,
      );
    }
    return bytesOf(array).subarray(0, length);
  });
}

/** Lands each section by its own route, and hands messages on whole and in order. */
export class Inbox {
  readonly receivedBytes: BytesByRoute = { inline: 0, data: 0, pulled: 0 };
  readonly #link: MessageLink;
  readonly #deliver: (arrival: Arrival) => void;
  readonly #arrivals = new Queue<Arrival>();
  readonly #onDataSocket = new Queue<{ arrival: Arrival; index: number }>();
  /** For each lane, the notice doorbells that no delivered notice has used. */
  readonly #noticeRings: number[];

  constructor(link: MessageLink, deliver: (arrival: Arrival) => void) {
    this.#link = link;
    this.#deliver = deliver;
    this.#noticeRings = new Array<number>(link.fabric.lanes).fill(0);
  }

  /** With a `refusal`, the message's bytes are skipped and it is delivered with that error. */
  accept(
    frame: MessageFrame,
    inline: Uint8Array,
    placer: Placer | undefined,
    refusal: RowlaneError | undefined,
  ): Arrival {
    const inlineBytes = frame.sections.reduce(
      (sum, { route, length }) => sum + (route === "inline" ? length : 0),
      0,
    );
    if (inlineBytes !== inline.length || windowCost(frame) > this.#link.maxMessageBytes) {
      throw new RowlaneError(
        "ERR_PROTOCOL",
        "A message's sections do not add up, or are past the agreed limit",
      );
    }
    // The extra count keeps it from being delivered before all its sections have been started.
    const arrival: Arrival = {
      frame,
      sections: [],
      error: refusal,
      outstanding: 1,
      pulls: new Set(),
      onUntouched: undefined,
    };
    this.#arrivals.push(arrival);
    try {
      if (!refusal) arrival.sections = place(frame, placer);
    } catch (error) {
      arrival.error = toRowlaneError(error, "ERR_HANDLER_FAILED", "No buffer for the message");
    }
    let inlineAt = 0;
    frame.sections.forEach((section, index) => {
      arrival.outstanding++;
      if (section.route === "pulled") {
        // What delivery throws must end the connection, as it does when a socket's reader delivers.
        this.#pull(arrival, index, section).catch((error) => this.#link.control.fail(toRowlaneError(error)));
      } else if (section.route === "data") {
        this.#onDataSocket.push({ arrival, index });
        if (this.#onDataSocket.length === 1) this.#expectData();
      } else {
        arrival.sections[index]?.set(inline.subarray(inlineAt, inlineAt + section.length));
        inlineAt += section.length;
        this.#onLanded(arrival, index);
      }
    });
    arrival.outstanding--;
    return arrival;
  }

  /** Stops storing the message, and calls `then` once nothing can write to its sections. */
  abandon(arrival: Arrival, reason: RowlaneError, then: () => void): void {
    arrival.error ??= reason;
    if (this.#onDataSocket.peek()?.arrival === arrival) this.#link.data.dropTarget();
    for (const cancel of arrival.pulls) cancel(reason);
    if (arrival.pulls.size === 0) then();
    else arrival.onUntouched = then;
  }

  onNoticeDoorbell(lane: number): void {
    this.#noticeRings[lane] = (this.#noticeRings[lane] ?? 0) + 1;
    this.deliverWhatIsWhole();
  }

  deliverWhatIsWhole(): void {
    for (let arrival = this.#arrivals.peek(); arrival?.outstanding === 0; arrival = this.#arrivals.peek()) {
      if (arrival.frame.type === "notice") {
        if (this.#noticeRings.includes(0)) return;
        this.#noticeRings.forEach((count, lane, rings) => {
          rings[lane] = count - 1;
        });
      }
      this.#arrivals.shift();
      this.#deliver(arrival);
    }
  }

  close(): void {
    this.#arrivals.drain();
    this.#onDataSocket.drain();
  }

  #expectData(): void {
    const next = this.#onDataSocket.peek();
    if (!next) return;
    const { arrival, index } = next;
    const { length } = arrival.frame.sections[index] as Section;
    this.#link.data.expect(arrival.error ? undefined : arrival.sections[index], 0, length, () => {
      this.#onDataSocket.shift();
      this.#expectData();
      this.#onLanded(arrival, index);
    });
  }

  async #pull(arrival: Arrival, index: number, section: Section & { route: "pulled" }): Promise<void> {
    try {
      const remote = await this.#link.grants.find(section.grant);
      const target = arrival.sections[index];
      if (target && !arrival.error) {
        const pieces = planRanges({ remoteOffsets: [section.offset] }, target.length, remote.key.byteLength);
        const local = localMemoryOf(target);
        let cancel = (_reason: RowlaneError): void => {};
        const failure = new Promise<RowlaneError | undefined>((done) => {
          cancel = this.#link.transfers.start({ operation: "read", local, remote, pieces, done });
        });
        arrival.pulls.add(cancel);
        const error = await failure;
        arrival.error ??= error;
        arrival.pulls.delete(cancel);
        if (arrival.pulls.size === 0) arrival.onUntouched?.();
      }
    } catch (error) {
      arrival.error ??= toRowlaneError(error);
    }
    this.#onLanded(arrival, index);
  }

  #onLanded(arrival: Arrival, index: number): void {
    const { route, length, crc } = arrival.frame.sections[index] as Section;
    const bytes = arrival.error ? undefined : arrival.sections[index];
    if (bytes && length > 0 && this.#link.checksums && crc32(bytes) !== crc) {
      arrival.error = new RowlaneError(
        "ERR_CHECKSUM",
        `Section ${index} (${route}) was damaged on its way, so the message was dropped`,
      );
    }
    this.receivedBytes[route] += length;
    if (--arrival.outstanding === 0) this.deliverWhatIsWhole();
  }
}
