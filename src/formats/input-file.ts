import { type FileHandle, open, stat } from "node:fs/promises";
import { RowlaneError } from "../base/errors.js";
import { accessing, quotePath, truncatedFile } from "./file-errors.js";

/** A regular file, read by position, whose every failure has a code. */
export class InputFile {
  readonly path: string;
  readonly sizeBytes: number;
  readonly #handle: FileHandle;

  private constructor(path: string, sizeBytes: number, handle: FileHandle) {
    this.path = path;
    this.sizeBytes = sizeBytes;
    this.#handle = handle;
  }

  static open(path: string): Promise<InputFile> {
    return accessing(path, "read", async () => {
      // Checked before opening, since opening a pipe waits for its writer.
      const stats = await stat(path);
      if (!stats.isFile()) {
        const kind = stats.isDirectory() ? "a directory" : "a pipe or a device";
        throw new RowlaneError("ERR_FILE_ACCESS", `${quotePath(path)} is ${kind}`, {
          remedy: "Name a regular file.",
        });
      }
      return new InputFile(path, stats.size, await open(path, "r"));
    });
  }

  /** Up to `maxBytes` from `position`: fewer only at the end of the file. */
  async read(position: number, maxBytes: number): Promise<Buffer> {
    const bytes = Buffer.allocUnsafeSlow(Math.max(0, Math.min(maxBytes, this.sizeBytes - position)));
    await this.fill(bytes, position);
    return bytes;
  }

  async fill(target: Uint8Array, position: number): Promise<void> {
    for (let filled = 0; filled < target.length; ) {
      const { bytesRead } = await accessing(this.path, "read", () =>
        this.#handle.read(target, filled, target.length - filled, position + filled),
      );
      if (bytesRead === 0) throw truncatedFile(this.path, "it shrank while it was being read");
      filled += bytesRead;
    }
  }

  /** Checks a size that a header states, before anything is allocated for it. */
  requireBytes(neededBytes: number): void {
    if (neededBytes <= this.sizeBytes) return;
    throw truncatedFile(this.path, `it has ${this.sizeBytes} bytes and needs ${neededBytes}`);
  }

  close(): Promise<void> {
    return accessing(this.path, "read", () => this.#handle.close());
  }
}

/** Opens a file for `build`, whose result then owns it. The file is closed if `build` fails. */
export async function buildOnFile<T>(path: string, build: (file: InputFile) => Promise<T>): Promise<T> {
  const file = await InputFile.open(path);
  try {
    return await build(file);
  } catch (error) {
    await file.close();
    throw error;
  }
}
