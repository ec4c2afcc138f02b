// An append to a file without blocks waits while the file system allocates some for an earlier append,
// which on a busy disk means reading its bitmaps. So the next journal gets its blocks before it is used.
import { open, rm, statfs } from "node:fs/promises";
import { messageOf } from "../../base/errors.js";
import type { Logger } from "../../base/logger.js";
import { core, errnoName } from "../../base/native.js";
import type { DataDirectory } from "./directory.js";

/** Of what the snapshot will leave: speed must not take the room that another shard is about to need. */
const MAX_SHARE_OF_FREE_SPACE = 1 / 8;

/** Makes the directory's spare an empty file with room reserved. Returns whether it could. */
export async function prepareSpareJournal(
  directory: DataDirectory,
  { journalBytes, snapshotBytes }: { journalBytes: number; snapshotBytes: number },
  logger: Logger,
): Promise<boolean> {
  // While snapshots keep failing, journals pile up, and so would the room that they never used.
  if (directory.versionsOf("journal").length > 1) return false;
  try {
    const { bavail, bsize } = await statfs(directory.path);
    const affordableBytes = Math.floor((bavail * bsize - snapshotBytes) * MAX_SHARE_OF_FREE_SPACE);
    if (affordableBytes <= 0) return false;
    const file = await open(directory.sparePath, "w");
    try {
      const errno = await core().reserveBlocks(file.fd, Math.min(journalBytes, affordableBytes));
      if (errno !== 0) throw new Error(errnoName(errno));
    } finally {
      await file.close();
    }
    return true;
  } catch (error) {
    logger.debug({ reason: messageOf(error) }, "the next journal has no room reserved");
    await rm(directory.sparePath, { force: true });
    return false;
  }
}
