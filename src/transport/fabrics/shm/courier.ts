import { RowlaneError } from "../../../base/errors.js";
import { core } from "../../../base/native.js";
import { Queue } from "../../../base/queue.js";
import { connectionLost, wouldBlock } from "../../sockets/stream.js";
import { READABLE, Watcher, WRITABLE } from "../../sockets/watcher.js";
import { MAX_GRANTS } from "../fabric.js";

const WAKE_UP = 0;
const TOKEN_BYTES = 4;
const TOKENS_PER_TURN = 64;

interface Claim {
  resolve(fd: number): void;
  reject(error: RowlaneError): void;
}

/** The Unix socket beside shared memory. It carries wake-ups, and each grant's descriptor under its id. */
export class Courier {
  readonly #fd: number;
  readonly #watcher: Watcher;
  readonly #onFailure: (error: unknown) => void;
  readonly #unsent = new Queue<{ token: number; fd: number | null }>();
  readonly #arrived = new Map<number, number>();
  readonly #claims = new Map<number, Claim>();
  readonly #received = new Int32Array(2);
  #isClosed = false;

  constructor(fd: number, onWakeUp: () => void, onFailure: (error: unknown) => void) {
    this.#fd = fd;
    this.#onFailure = onFailure;
    this.#watcher = new Watcher(fd, (events) => {
      if (events & WRITABLE) this.#flush();
      try {
        if (events & READABLE) this.#receive();
        onWakeUp();
      } catch (error) {
        onFailure(error);
      }
    });
    this.#watcher.watchFor(READABLE);
  }

  wakePeer(): void {
    // Anything that is waiting to be sent will wake it just as well.
    if (this.#unsent.length === 0) this.#send(WAKE_UP, null);
  }

  /** Takes ownership of `fd`. */
  pass(grantId: number, fd: number): void {
    this.#send(grantId, fd);
  }

  /** The caller must close the descriptor. */
  claim(grantId: number): Promise<number> {
    return new Promise((resolve, reject) => {
      if (this.#isClosed) throw connectionLost(0);
      if (this.#claims.size >= MAX_GRANTS)
        throw new RowlaneError("ERR_PROTOCOL", "The peer withholds its memory");
      this.#claims.set(grantId, { resolve, reject });
      this.#match(grantId);
    });
  }

  close(): void {
    this.#isClosed = true;
    this.#watcher.close();
    const held = [this.#fd, ...this.#arrived.values(), ...this.#unsent.drain().map(({ fd }) => fd)];
    for (const fd of held) if (fd !== null) core().closeFd(fd);
    for (const claim of this.#claims.values()) claim.reject(connectionLost(0));
  }

  #send(token: number, fd: number | null): void {
    this.#unsent.push({ token, fd });
    this.#flush();
  }

  #flush(): void {
    for (let next = this.#unsent.peek(); next && !this.#isClosed; next = this.#unsent.peek()) {
      const result = core().sendToken(this.#fd, next.token, next.fd);
      if (wouldBlock(result)) break;
      if (result < 0) {
        this.#onFailure(connectionLost(result));
        return;
      }
      this.#unsent.shift();
      if (next.fd !== null) core().closeFd(next.fd);
    }
    this.#watcher.watchFor(this.#unsent.length > 0 ? READABLE | WRITABLE : READABLE);
  }

  #receive(): void {
    for (let count = 0; count < TOKENS_PER_TURN; count++) {
      const result = core().receiveToken(this.#fd, this.#received);
      if (wouldBlock(result)) return;
      if (result <= 0) throw connectionLost(result);
      const [token = 0, fd = -1] = this.#received;
      // Wake-ups are the common case and come singly; the event loop calls again if there is more.
      if (result === TOKEN_BYTES && token === WAKE_UP && fd < 0) return;
      if (result !== TOKEN_BYTES || this.#arrived.has(token) || this.#arrived.size >= MAX_GRANTS) {
        if (fd >= 0) core().closeFd(fd);
        throw new RowlaneError("ERR_PROTOCOL", "The peer sent a malformed or surplus descriptor");
      }
      if (fd < 0) throw new RowlaneError("ERR_SYSTEM", "No file descriptor was free for the peer's memory");
      this.#arrived.set(token, fd);
      this.#match(token);
    }
  }

  #match(grantId: number): void {
    const fd = this.#arrived.get(grantId);
    const claim = this.#claims.get(grantId);
    if (fd === undefined || !claim) return;
    this.#arrived.delete(grantId);
    this.#claims.delete(grantId);
    claim.resolve(fd);
  }
}
