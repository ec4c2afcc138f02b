import { messageOf, quote, RowlaneError, systemCodeOf } from "../../base/errors.js";

const FULL = new Set(["ENOSPC", "EDQUOT", "EFBIG"]);

export function storageError(error: unknown, doing: string, path: string): RowlaneError {
  if (error instanceof RowlaneError) return error;
  const code = FULL.has(systemCodeOf(error) ?? "") ? "ERR_DISK_FULL" : "ERR_STORAGE";
  return new RowlaneError(
    code,
    `Cannot ${doing} ${quote(path, 1000)}: ${systemCodeOf(error) ?? messageOf(error)}`,
    { cause: error },
  );
}

export function damaged(path: string, problem: string): RowlaneError {
  return new RowlaneError("ERR_DATA_CORRUPT", `${quote(path, 1000)} is damaged: ${problem}`);
}
