import type { Command } from "commander";
import { quote, RowlaneError } from "../../base/errors.js";
import { type ClientFlags, clientCommand, withClient } from "../client-command.js";
import { alignColumns, printResult } from "../output.js";
import { setting } from "../settings.js";

const MISSING = ["init", "zeros"] as const;
const FLOAT32_DIGITS = 9;

interface GetFlags extends ClientFlags {
  missing?: (typeof MISSING)[number];
}

interface Row {
  key: string;
  found: boolean;
  values: number[];
}

export function addGet(program: Command): void {
  clientCommand(program, "get <table> <keys...>")
    .description("print rows by key")
    .addOption(setting("--missing <as>", "what an unwritten row reads as (default: init)", MISSING))
    .action(getRows);
}

async function getRows(name: string, keys: string[], flags: GetFlags): Promise<void> {
  const rows = await withClient(flags, async (client): Promise<Row[]> => {
    const table = await client.table(name);
    const typedKeys = table.keyType === "string" ? keys : keys.map(parseIntegerKey);
    const { values, found } = await table.get(typedKeys, { missing: flags.missing });
    return keys.map((key, index) => ({
      key,
      found: found[index] === 1,
      values: Array.from(values.subarray(index * table.dim, (index + 1) * table.dim)),
    }));
  });
  printResult(flags, rows, () => alignColumns(rows.map(cellsOf)));
}

function parseIntegerKey(text: string): bigint {
  const key = /^([-+]?\d+|0x[\da-f]+)$/i.test(text) ? BigInt(text) : undefined;
  if (key !== undefined && key >= -(2n ** 63n) && key < 2n ** 64n) return key;
  throw new RowlaneError("ERR_INVALID_KEY", `The key ${quote(text)} is not a 64-bit integer`, {
    remedy: "This table's keys are u64: give whole numbers from -2^63 to 2^64 - 1.",
  });
}

function cellsOf({ key, found, values }: Row): string[] {
  return [key, found ? "found" : "missing", values.map(shortestDecimal).join(" ")];
}

/** The fewest digits that read back as the same float32: 0.1 rather than 0.10000000149011612. */
function shortestDecimal(value: number): number {
  for (let digits = 1; digits <= FLOAT32_DIGITS; digits++) {
    const rounded = Number(value.toPrecision(digits));
    if (Math.fround(rounded) === value) return rounded;
  }
  return value;
}
