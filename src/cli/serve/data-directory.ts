// One process keeps its files in --data itself, and N keep theirs in shard-0 to shard-(N-1) under it. No
// shard sees beyond its own directory, so a change of layout has to be caught here.
import { existsSync, mkdirSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { quote, RowlaneError, toRowlaneError } from "../../base/errors.js";
import { holdsShard } from "../../store/disk/directory.js";
import { countOf } from "../output.js";
import { shardDirectory } from "./plan.js";

const SHARD_DIRECTORY = /^shard-\d+$/;
const RESHARDING = "To reshard, run `rowlane checkpoint save`, then load it into a server with a new --data.";

/** Refuses a directory that another number of processes wrote, and changes nothing then. */
export function prepareDataDirectory(data: string, processes: number): void {
  try {
    const wanted =
      processes === 1 ? [] : Array.from({ length: processes }, (_, shard) => shardDirectory(data, shard));
    if (existsSync(data)) checkLayout(data, wanted);
    // All at once, so that a start that is cut short does not look like a lost directory.
    for (const directory of wanted) mkdirSync(directory, { recursive: true, mode: 0o700 });
  } catch (error) {
    throw toRowlaneError(error, "ERR_STORAGE", `Cannot use ${quote(data)} for --data`);
  }
}

function checkLayout(data: string, wanted: string[]): void {
  if (wanted.length > 0 && holdsShard(data)) {
    throw mismatch(`${quote(data)} holds the data of one shard, not ${wanted.length}`, "Leave out --shards.");
  }
  const names = readdirSync(data).filter((name) => SHARD_DIRECTORY.test(name));
  const found = names.map((name) => join(data, name));
  // A start that failed may have left empty directories, and those do not count.
  const used = found.filter(holdsShard);
  if (used.length === 0) return;
  const isAllWanted = used.every((directory) => wanted.includes(directory));
  if (isAllWanted && wanted.every((directory) => found.includes(directory))) return;
  throw mismatch(
    `${quote(data)} holds the data of ${countOf(used.length, "shard")}, not ${Math.max(wanted.length, 1)}`,
    `Start with --shards ${used.length}, or put back any shard's directory that is missing.`,
  );
}

function mismatch(problem: string, remedy: string): RowlaneError {
  return new RowlaneError("ERR_DATA_MISMATCH", problem, { remedy: `${remedy} ${RESHARDING}` });
}
