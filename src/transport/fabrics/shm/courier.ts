import { RowlaneError } from "../../../base/errors.js";
import { core } from "../../../base/native.js";
import { connectionLost, wouldBlock } from "../../sockets/stream.js";
import { READABLE, Watcher, WRITABLE } from "../../sockets/watcher.js";
import { revokedError } from "../fabric.js";

const WAKE_UP = 0;
const TOKEN_BYTES = 4;
const TOKENS_PER_TURN = 64;
/** Descriptors that have overtaken the news of their grants. At this many, the socket waits for the news. */
const MAX_UNCLAIMED = 64;

interface Claim {
  resolve(fd: number): void;
  reject(error: RowlaneError): void;
}

/** Grant ids rise, and wrap around at 2^31. */
function isAfter(grantId: number, earlierId: number): boolean {
  return (grantId - earlierId) << 1 > 0;
}

/** The Unix socket beside shared memory. It carries wake-ups, and each grant's descriptor under its id. */
export class Courier {
  readonly #fd: number;
  readonly #watcher: Watcher;
  readonly #onFailure: (error: unknown) => void;
  /** Descriptors by token, oldest first. */
  readonly #unsent = new Map<number, number | null>();
  readonly #unclaimed = new Map<number, number>();
  readonly #claims = new Map<number, Claim>();
  readonly #received = new Int32Array(2);
  #lastClaimedId = 0;
  #isClosed = false;

  constructor(fd: number, onWakeUp: () => void, onFailure: (error: unknown) => void) {
    this.#fd = fd;
    this.#onFailure = onFailure;
    this.#watcher = new Watcher(fd, (events) => {
      if (events & WRITABLE) this.#flush();
      try {
        if (events & READABLE) this.#receive();
        this.#watch();
        onWakeUp();
      } catch (error) {
        this.close();
        onFailure(error);
      }
    });
    this.#watch();
  }

  wakePeer(): void {
    this.#send(WAKE_UP, null);
  }

  /** Takes ownership of `fd`. */
  pass(grantId: number, fd: number): void {
    this.#send(grantId, fd);
  }

  /** Keeps a revoked grant's descriptor from the peer, if it has yet to leave. */
  withdraw(grantId: number): void {
    this.#forgetUnsent(grantId);
  }

  /** Grants are claimed in the order they were made. The caller must close the descriptor. */
  claim(grantId: number): Promise<number> {
    return new Promise((resolve, reject) => {
      if (this.#isClosed) throw connectionLost(0);
      this.#lastClaimedId = grantId;
      const fd = this.#unclaimed.get(grantId);
      if (fd === undefined) this.#claims.set(grantId, { resolve, reject });
      else resolve(fd);
      this.#unclaimed.delete(grantId);
      this.#watch();
    });
  }

  /** For a revoked grant, whose descriptor may never come. */
  unclaim(grantId: number): void {
    this.#claims.get(grantId)?.reject(this.#isClosed ? connectionLost(0) : revokedError());
    this.#claims.delete(grantId);
  }

  close(): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#watcher.close();
    for (const fd of [this.#fd, ...this.#unclaimed.values()]) core().closeFd(fd);
    for (const token of this.#unsent.keys()) this.#forgetUnsent(token);
    for (const grantId of this.#claims.keys()) this.unclaim(grantId);
  }

  #send(token: number, fd: number | null): void {
    this.#unsent.set(token, fd);
    if (this.#isClosed) this.#forgetUnsent(token);
    else this.#flush();
  }

  #forgetUnsent(token: number): void {
    const fd = this.#unsent.get(token);
    if (typeof fd === "number") core().closeFd(fd);
    this.#unsent.delete(token);
  }

  #flush(): void {
    for (const [token, fd] of this.#unsent) {
      const result = core().sendToken(this.#fd, token, fd);
      if (wouldBlock(result)) break;
      if (result < 0) {
        this.close();
        // The sender may be in the middle of answering a request.
        queueMicrotask(() => this.#onFailure(connectionLost(result)));
        return;
      }
      this.#forgetUnsent(token);
    }
    this.#watch();
  }

  get #canReceive(): boolean {
    return !this.#isClosed && this.#unclaimed.size < MAX_UNCLAIMED;
  }

  #watch(): void {
    this.#watcher.watchFor((this.#canReceive ? READABLE : 0) | (this.#unsent.size > 0 ? WRITABLE : 0));
  }

  #receive(): void {
    for (let count = 0; count < TOKENS_PER_TURN && this.#canReceive; count++) {
      const result = core().receiveToken(this.#fd, this.#received);
      if (wouldBlock(result)) return;
      if (result <= 0) throw connectionLost(result);
      const [token = 0, fd = -1] = this.#received;
      // Wake-ups are the common case and come singly; the event loop calls again if there is more.
      if (result === TOKEN_BYTES && token === WAKE_UP && fd < 0) return;
      if (result !== TOKEN_BYTES || this.#unclaimed.has(token)) {
        if (fd >= 0) core().closeFd(fd);
        throw new RowlaneError("ERR_PROTOCOL", "The peer sent a malformed or surplus descriptor");
      }
      if (fd < 0) throw new RowlaneError("ERR_SYSTEM", "No file descriptor was free for the peer's memory");
      this.#onDescriptor(token, fd);
    }
  }

  #onDescriptor(grantId: number, fd: number): void {
    const claim = this.#claims.get(grantId);
    this.#claims.delete(grantId);
    if (claim) claim.resolve(fd);
    else if (isAfter(grantId, this.#lastClaimedId)) this.#unclaimed.set(grantId, fd);
    else core().closeFd(fd); // Its grant has come and gone.
  }
}
