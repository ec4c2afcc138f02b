// Child processes that take their settings over the IPC channel, so that no token shows in `ps`.
import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { type ErrorCode, RowlaneError, toRowlaneError } from "../base/errors.js";
import { EXIT_FAILURE, handleOutputErrors } from "./failure.js";

interface Failure {
  code: ErrorCode;
  problem: string;
  remedy: string;
}

type Report = { reply: object } | { failure: Failure };

export interface Ending {
  /** Such as "status 1" or "SIGKILL". */
  how: string;
  isClean: boolean;
  /** The child's own account, if it gave one. */
  error: RowlaneError | undefined;
}

/** The parent's side. */
export class Child<Request extends object, Reply> {
  readonly ended: Promise<Ending>;
  readonly #process: ChildProcess;
  #error: RowlaneError | undefined;
  #onReply: ((reply: Reply) => void) | undefined;

  /** `label` only tells processes apart in `ps`. */
  constructor(module: URL, label: string) {
    this.#process = fork(module, [label], { stdio: ["ignore", "ignore", "inherit", "ipc"] });
    this.#process.on("message", (report: Report) => this.#receive(report));
    this.#process.on("error", (error) => {
      this.#error ??= toRowlaneError(error, "ERR_SYSTEM", "Cannot run a child process");
    });
    this.ended = new Promise((resolve) => {
      this.#process.on("close", (status, signal) => {
        resolve({ how: signal ?? `status ${status}`, isClean: status === 0, error: this.#error });
      });
    });
  }

  get pid(): number | undefined {
    return this.#process.pid;
  }

  get isRunning(): boolean {
    return this.#process.exitCode === null && this.#process.signalCode === null;
  }

  /** One request at a time. Gives undefined if the child ends first. */
  ask(request: Request): Promise<Reply | undefined> {
    const replied = new Promise<Reply>((resolve) => {
      this.#onReply = resolve;
    });
    this.#process.send(request, () => {}); // A failed send means that the child has ended.
    return Promise.race([replied, this.ended.then(() => undefined)]);
  }

  /** Like `ask`, but throws if the child ends first. */
  async demand(request: Request): Promise<Reply> {
    const reply = await this.ask(request);
    if (reply !== undefined) return reply;
    const { error, how } = await this.ended;
    throw error ?? new RowlaneError("ERR_SYSTEM", `Process ${this.pid} ended with ${how} as it started`);
  }

  stop(): Promise<Ending> {
    this.#process.kill("SIGTERM");
    return this.ended;
  }

  #receive(report: Report): void {
    if ("reply" in report) {
      this.#onReply?.(report.reply as Reply);
      return;
    }
    const { code, problem, remedy } = report.failure;
    this.#error = new RowlaneError(code, problem, { remedy });
  }
}

export function replyToParent(reply: object): void {
  process.send?.({ reply } satisfies Report);
}

/** The child's side: runs `main` on the parent's first request, then exits. */
export async function runAsChild<Request>(main: (request: Request) => Promise<void>): Promise<never> {
  // The kernel closes the channel however the parent dies. Like the parent, the child then does not drain.
  process.on("disconnect", () => process.exit(EXIT_FAILURE));
  if (!process.connected) process.exit(EXIT_FAILURE);
  handleOutputErrors();
  try {
    const [request] = await once(process, "message");
    await main(request);
    process.exit(0);
  } catch (error) {
    const { code, problem, remedy } = toRowlaneError(error);
    const report: Report = { failure: { code, problem, remedy } };
    await new Promise((resolve) => process.send?.(report, resolve));
    process.exit(EXIT_FAILURE);
  }
}
