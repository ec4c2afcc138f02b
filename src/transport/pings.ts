import { Deadline } from "../base/deadline.js";
import type { RowlaneError } from "../base/errors.js";
import { DOORBELL, type Fabric } from "./fabrics/fabric.js";

type Waiter = (error?: RowlaneError) => void;

/** Round trips over the fabric. One is in flight at a time, and those who ask meanwhile share the next. */
export class Pings {
  readonly #fabric: Fabric;
  #current: Waiter[] = [];
  readonly #next: Waiter[] = [];

  constructor(fabric: Fabric) {
    this.#fabric = fabric;
  }

  get isBusy(): boolean {
    return this.#current.length > 0;
  }

  ping(timeoutMs: number, signal: AbortSignal | undefined): Promise<void> {
    return new Promise((resolve, reject) => {
      const deadline = new Deadline("The ping", timeoutMs, signal, { expire: reject });
      this.#next.push((error) => {
        deadline.end();
        if (error) reject(error);
        else resolve();
      });
      if (!this.isBusy) this.onPong();
    });
  }

  onPong(): void {
    for (const waiter of this.#current) waiter();
    this.#current = this.#next.splice(0);
    if (!this.isBusy) return;
    this.#fabric.ring(0, DOORBELL.ping);
    this.#fabric.wake();
  }

  failAll(error: RowlaneError): void {
    for (const waiter of [...this.#current.splice(0), ...this.#next.splice(0)]) waiter(error);
  }
}
