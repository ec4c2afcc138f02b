import { core, type Handle } from "../../base/native.js";

export const READABLE = 1;
export const WRITABLE = 2;

/** Calls back from the event loop for as long as a descriptor is ready. Close it before the descriptor. */
export class Watcher {
  #handle: Handle<"watcher"> | undefined;
  #events = 0;

  constructor(fd: number, onReady: (events: number) => void, { keepsProcessAlive = true } = {}) {
    this.#handle = core().createWatcher(fd, keepsProcessAlive ? 1 : 0, onReady);
  }

  watchFor(events: number): void {
    if (!this.#handle || events === this.#events) return;
    this.#events = events;
    core().watchFor(this.#handle, events);
  }

  close(): void {
    if (this.#handle) core().close(this.#handle);
    this.#handle = undefined;
  }
}
