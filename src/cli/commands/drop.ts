import type { Command } from "commander";
import { type ClientFlags, clientCommand, withClient } from "../client-command.js";
import { printResult } from "../output.js";

export function addDrop(program: Command): void {
  clientCommand(program, "drop <table>").description("delete a table and all its rows").action(dropTable);
}

async function dropTable(table: string, flags: ClientFlags): Promise<void> {
  await withClient(flags, (client) => client.dropTable(table));
  printResult(flags, { table }, () => [`dropped ${table}`]);
}
