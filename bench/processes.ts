import { type ChildProcess, fork, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { type Client, type ConnectOptions, connect } from "rowlane";
import type { Methods } from "./worker.js";

export function isInstalled(program: string): boolean {
  return spawnSync("sh", ["-c", 'command -v "$0"', program]).status === 0;
}

export async function kill(child: ChildProcess, signal: NodeJS.Signals = "SIGKILL"): Promise<void> {
  if (child.exitCode !== null || child.signalCode !== null) return;
  child.kill(signal);
  await once(child, "exit");
}

/** A child process that runs worker.ts, one method at a time. */
export class Worker {
  readonly #child = fork(join(import.meta.dirname, "worker.js"), { serialization: "advanced" });

  call<Method extends keyof Methods>(
    method: Method,
    ...args: Parameters<Methods[Method]>
  ): Promise<Awaited<ReturnType<Methods[Method]>>> {
    return new Promise((resolve, reject) => {
      const onExit = (): void => reject(new Error(`A worker exited during ${method}`));
      this.#child.once("exit", onExit);
      this.#child.once("message", ({ result }: { result: Awaited<ReturnType<Methods[Method]>> }) => {
        this.#child.off("exit", onExit);
        resolve(result);
      });
      this.#child.send({ method, args });
    });
  }

  close(): Promise<void> {
    return kill(this.#child);
  }
}

/** Owns what a suite starts, and ends it all when the suite is over. */
export class Stage {
  readonly #cleanUps: (() => unknown)[] = [];

  static async run<Result>(body: (stage: Stage) => Promise<Result>): Promise<Result> {
    const stage = new Stage();
    try {
      return await body(stage);
    } finally {
      for (const cleanUp of stage.#cleanUps.reverse()) await cleanUp();
    }
  }

  own<Owned extends { close(): unknown }>(owned: Owned): Owned {
    this.#cleanUps.push(() => owned.close());
    return owned;
  }

  worker(): Worker {
    return this.own(new Worker());
  }

  async connect(address: string, options: ConnectOptions): Promise<Client> {
    return this.own(await connect(address, options));
  }

  directory(): string {
    const path = mkdtempSync(join(tmpdir(), "rowlane-bench-"));
    this.#cleanUps.push(() => rmSync(path, { recursive: true, force: true }));
    return path;
  }
}
