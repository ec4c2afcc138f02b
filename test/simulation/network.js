// Connections on which nothing arrives until the schedule says so. Each lane keeps its own order, and no more.
import { EventEmitter } from "node:events";
import { RowlaneError, toRowlaneError } from "../../dist/base/errors.js";
import { WORD_BYTES } from "../../dist/transport/slots/records.js";

const LANES = 2;
const CONTROL_LANE = LANES;
/** So small that a call of a few rows takes several chunks. */
const SLOT_BYTES = 1024;
/** A lane's weight in the schedule. A slow one is what makes an answer late. */
const SPEEDS = [0.03, 0.3, 1, 1, 1];

/** One end of a connection, as both the client's Channel and the server's ClientEnd. */
class End extends EventEmitter {
  info = { transport: "simulated", fallbackReason: null };
  closed = false;
  handlers = new Map();
  peer;
  /** What is on its way to this end. It outlives the sender's close. */
  lanes;
  #failures = new Set();

  constructor(random, count) {
    super();
    this.lanes = Array.from({ length: LANES + 1 }, () => ({ weight: random.pick(SPEEDS), packets: [] }));
    const bytes = new Uint8Array(count * SLOT_BYTES);
    // Like a network card, it reads the sender's memory when it gets round to it.
    const publish = (lane, offset, byteLength, wordOffset, doorbell) =>
      this.#send(lane, () => {
        const { slots } = this.peer;
        slots.inbox.set(bytes.subarray(offset, offset + byteLength), offset);
        slots.inbox.set(bytes.subarray(wordOffset, wordOffset + WORD_BYTES), wordOffset);
        slots.onDoorbell(doorbell);
      });
    this.slots = {
      count,
      slotBytes: SLOT_BYTES,
      lanes: LANES,
      sharesMemory: false,
      crossesCores: false,
      inbox: new Uint8Array(bytes.length),
      outbox: { bytes, publish },
      source: { expectsWork: () => false, wake() {} },
    };
  }

  handle(name, handler) {
    this.handlers.set(name, handler);
  }

  call(name, message, { signal }) {
    const serve = async () =>
      this.peer.handlers.get(name)({ meta: message.meta, sections: message.sections ?? [] });
    // A failed greeting is retried after a real pause, which no seed could repeat. Dialling is delayed instead.
    if (name === "hello") return serve().then(({ meta }) => ({ meta, sections: [] }));
    return new Promise((resolve, reject) => {
      if (this.closed) throw new RowlaneError("ERR_CONNECTION_LOST", "The connection is closed");
      this.#failures.add(reject);
      signal.addEventListener("abort", () => reject(signal.reason));
      this.#send(CONTROL_LANE, () =>
        serve().then(
          ({ meta, sections = [] }) => this.peer.#send(CONTROL_LANE, () => resolve({ meta, sections })),
          (error) => this.peer.#send(CONTROL_LANE, () => reject(toRowlaneError(error))),
        ),
      );
    });
  }

  destroy() {
    if (this.closed) return;
    this.closed = true;
    const error = new RowlaneError("ERR_CONNECTION_LOST", "The simulated connection ended");
    for (const fail of this.#failures) fail(error);
    this.emit("close", error);
  }

  /** What can happen next at this end: a packet arrives, or it learns that the peer is gone. */
  events() {
    if (this.closed) return [];
    const arrivals = this.lanes
      .filter(({ packets }) => packets.length > 0)
      .map(({ weight, packets }) => ({ weight, happen: () => void packets.shift()() }));
    return this.peer.closed ? [...arrivals, { weight: 0.2, happen: () => this.destroy() }] : arrivals;
  }

  #send(lane, arrive) {
    if (!this.closed) this.peer.lanes[lane].packets.push(arrive);
  }
}

export function connectionPair(random, slotCount) {
  const [client, server] = [new End(random, slotCount), new End(random, slotCount)];
  client.peer = server;
  server.peer = client;
  return { client, server };
}
