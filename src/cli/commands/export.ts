import type { Command } from "commander";
import { type ClientFlags, clientCommand, withClient } from "../client-command.js";
import { countOf, printResult } from "../output.js";
import { withProgressBar } from "../progress.js";
import { setting } from "../settings.js";
import { stopSignal } from "../signals.js";

const FORMATS = ["safetensors", "npy"] as const;

interface ExportFlags extends ClientFlags {
  format?: (typeof FORMATS)[number];
}

export function addExport(program: Command): void {
  clientCommand(program, "export <table> <file>")
    .description("write a table's keys and rows to a file")
    .addOption(setting("--format <name>", "overrides the file's extension", FORMATS))
    .action(exportTable);
}

async function exportTable(table: string, file: string, flags: ExportFlags): Promise<void> {
  const exported = await withClient(flags, (client) =>
    withProgressBar((report) =>
      client.exportFile(table, file, {
        format: flags.format,
        signal: stopSignal(),
        onProgress: ({ rows, totalRows }) => report(rows, totalRows, rows),
      }),
    ),
  );
  printResult(flags, { table, ...exported }, () => [
    `exported ${countOf(exported.rows, "row")} to ${exported.files.join(" and ")}`,
  ]);
}
