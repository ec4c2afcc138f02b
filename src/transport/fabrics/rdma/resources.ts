import { constants } from "node:os";
import { formatBytes } from "../../../base/bytes.js";
import { RowlaneError, toRowlaneError } from "../../../base/errors.js";
import type { Logger } from "../../../base/logger.js";
import { errnoName, errnoOf, type Handle } from "../../../base/native.js";
import type { Device, ObjectKind } from "./devices.js";
import { memlockLimitBytes, pinnedBytes } from "./memlock.js";
import { verbs } from "./verbs.js";

const { EINVAL, ENOMEM, EPERM, ETIMEDOUT, ENETUNREACH, EHOSTUNREACH } = constants.errno;
const PAGE_BYTES = 4096;
const UNKNOWN_QUEUE_BYTES = 256 * 1024;

/** What a verbs call was asked for. `bytes` is memory to be locked. */
type Asked = Readonly<Record<string, number | string>>;

const CREATING_VERB: Record<ObjectKind, string> = {
  pd: "ibv_alloc_pd",
  channel: "ibv_create_comp_channel",
  cq: "ibv_create_cq",
  qp: "ibv_create_qp",
  mr: "ibv_reg_mr",
};

function remedyFor(verb: string, errno: number): string | undefined {
  if (verb === CREATING_VERB.cq && errno === EINVAL) {
    return "Lower rdma.completionQueueDepth, rdma.sendQueueDepth or qpPerTransfer until it fits maxCqe.";
  }
  if (verb === CREATING_VERB.qp && errno === EINVAL)
    return "Lower rdma.sendQueueDepth until it fits maxQpWr.";
  if (errno === ENOMEM)
    return "The device is out of resources: lower qpPerTransfer, or hold fewer connections and grants.";
  if ([ETIMEDOUT, ENETUNREACH, EHOSTUNREACH].includes(errno)) {
    return "The peer's GID cannot be reached from this one: set --device or --gid-index on both ends.";
  }
  return undefined;
}

function closedError(): RowlaneError {
  return new RowlaneError("ERR_CLOSED", "The connection is closed");
}

function list(figures: object): string {
  return Object.entries(figures)
    .map(([name, value]) => `${name}=${value}`)
    .join(" ");
}

/** Blocking calls take turns, so that however many peers cannot be reached, the thread pool is free for files. */
let lastBlockingCall = Promise.resolve();

/** One connection's verbs objects. It explains each failure, and destroys them in the order verbs needs. */
export class Resources {
  readonly #device: Device;
  readonly #logger: Logger;
  readonly #owned = new Map<Handle, ObjectKind>();
  #isInBlockingCall = false;
  #rejectBlockingCall: ((error: RowlaneError) => void) | undefined;
  #isClosed = false;

  constructor(device: Device, logger: Logger) {
    this.#device = device;
    this.#logger = logger;
  }

  create<Made extends { handle: Handle }>(kind: ObjectKind, asked: Asked, make: () => Made): Made {
    const made = this.call(CREATING_VERB[kind], asked, make);
    this.#owned.set(made.handle, kind);
    this.#device.held[kind]++;
    return made;
  }

  call<Result>(verb: string, asked: Asked, call: () => Result): Result {
    if (this.#isClosed) throw closedError();
    try {
      return call();
    } catch (error) {
      const errno = errnoOf(error);
      throw errno === undefined ? toRowlaneError(error) : this.explain(verb, asked, errno);
    }
  }

  /** For a verb that runs on the thread pool and resolves to an errno value. One at a time; `close` rejects it. */
  callBlocking(verb: string, asked: Asked, start: () => Promise<number>): Promise<void> {
    const takeTurn = async (): Promise<void> => {
      this.#isInBlockingCall = true;
      try {
        const errno = await this.call(verb, asked, start);
        if (errno !== 0) throw this.explain(verb, asked, errno);
      } finally {
        this.#isInBlockingCall = false;
        if (this.#isClosed) this.close();
      }
    };
    return new Promise((resolve, reject) => {
      this.#rejectBlockingCall = reject;
      lastBlockingCall = lastBlockingCall.then(takeTurn).then(resolve, reject);
    });
  }

  /** Logs a failed verb, and returns the error to throw for it. */
  explain(verb: string, asked: Asked, errno: number): RowlaneError {
    const { name: device, caps, held } = this.#device;
    const details = { verb, errno, errnoName: errnoName(errno), device, asked, caps, held: { ...held } };
    const problem =
      `${verb} failed on ${device} with ${details.errnoName} (errno ${errno}); ` +
      `asked for ${list(asked) || "one"}; device caps ${list(caps)}; this process holds ${list(held)}`;
    const error =
      this.#blameMemlock(errno, asked, problem, details) ??
      new RowlaneError("ERR_RDMA_VERB", problem, { remedy: remedyFor(verb, errno), details });
    this.#logger.error({ code: error.code, ...error.details, remedy: error.remedy }, "a verbs call failed");
    return error;
  }

  destroy(handle: Handle): void {
    const kind = this.#owned.get(handle);
    if (!kind) return;
    this.#owned.delete(handle);
    verbs().close(handle);
    this.#device.held[kind]--;
  }

  /** During a blocking call, the objects go when it returns. */
  close(): void {
    this.#isClosed = true;
    this.#rejectBlockingCall?.(closedError());
    if (this.#isInBlockingCall) return;
    for (const turn of ["qp", "cq", "channel", "mr", "pd"] as const) {
      for (const [handle, kind] of this.#owned) if (kind === turn) this.destroy(handle);
    }
  }

  #blameMemlock(errno: number, asked: Asked, problem: string, details: object): RowlaneError | undefined {
    const limitBytes = memlockLimitBytes();
    if ((errno !== ENOMEM && errno !== EPERM) || !Number.isFinite(limitBytes)) return undefined;
    // Queues are locked too, by an amount that only the driver knows.
    const neededBytes = pinnedBytes() + Number(asked.bytes ?? UNKNOWN_QUEUE_BYTES);
    if (neededBytes + PAGE_BYTES <= limitBytes) return undefined;
    const shortage = `The memlock limit is ${formatBytes(limitBytes)}, and RDMA needs at least ${formatBytes(neededBytes)}`;
    return new RowlaneError("ERR_MEMLOCK_LIMIT", `${shortage}: ${problem}`, {
      details: { ...details, limitBytes, neededBytes },
    });
  }
}
