import { Queue } from "../../base/queue.js";
import { PollSource } from "../poller.js";
import type { Geometry, SlotWire } from "./wire.js";

/** Requests wait for the poller, which lets the event loop run however busy the caller is. */
class PendingDoorbells extends PollSource {
  readonly values = new Queue<number>();
  deliver: (value: number) => void = () => {};

  poll(): boolean {
    const value = this.values.shift();
    if (value !== undefined) this.deliver(value);
    return value !== undefined;
  }
}

/** Both ends of a set of slots, for a client and a server in one process. */
export function localWires(geometry: Geometry): { client: SlotWire; server: SlotWire } {
  const requests = new Uint8Array(geometry.count * geometry.slotBytes);
  const responses = new Uint8Array(requests.length);
  const source = new PendingDoorbells();
  const wire = (inbox: Uint8Array, bytes: Uint8Array, ring: (doorbell: number) => void): SlotWire => ({
    ...geometry,
    lanes: 1,
    sharesMemory: true,
    crossesCores: false,
    inbox,
    outbox: { bytes, publish: (_lane, _offset, _byteLength, _wordOffset, doorbell) => ring(doorbell) },
    source,
    onDoorbell: () => {},
  });
  const client = wire(responses, requests, (doorbell) => source.values.push(doorbell));
  const server = wire(requests, responses, (doorbell) => client.onDoorbell(doorbell));
  source.deliver = (doorbell) => server.onDoorbell(doorbell);
  return { client, server };
}
