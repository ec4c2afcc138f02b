import type { Command } from "commander";
import { formatBytes } from "../../base/bytes.js";
import { type ClientFlags, clientCommand, withClient } from "../client-command.js";
import { alignColumns, formatNumber, printResult } from "../output.js";

const HEADINGS = ["NAME", "DIM", "KEYS", "OPTIMIZER", "ROWS", "MEMORY"];

export function addTables(program: Command): void {
  clientCommand(program, "tables").description("list the tables").action(listTables);
}

async function listTables(flags: ClientFlags): Promise<void> {
  const tables = await withClient(flags, (client) => client.tables());
  const rows = tables.map((table) => [
    table.name,
    String(table.dim),
    table.keyType,
    table.optimizer.type,
    formatNumber(table.rows),
    formatBytes(table.bytes),
  ]);
  printResult(flags, tables, () => alignColumns([HEADINGS, ...rows]));
}
