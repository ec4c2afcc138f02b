import type { Command } from "commander";
import type { ImportOptions } from "../../index.js";
import { type ClientFlags, clientCommand, ifExistsSetting, withClient } from "../client-command.js";
import { countOf, printResult } from "../output.js";
import { nonEmpty, typeOrJson } from "../parsers.js";
import { withProgressBar } from "../progress.js";
import { setting } from "../settings.js";
import { stopSignal } from "../signals.js";

type FileFlags = Pick<
  ImportOptions,
  "ifExists" | "format" | "tensor" | "keys" | "keyType" | "init" | "optimizer"
>;

const FORMATS: readonly NonNullable<FileFlags["format"]>[] = [
  "npy",
  "safetensors",
  "word2vec",
  "word2vec-text",
  "word2vec-binary",
  "glove",
  "fasttext",
  "vec",
];

export function addImport(program: Command): void {
  clientCommand(program, "import <table> <file>")
    .description("load an embedding file into a table")
    .addOption(ifExistsSetting())
    .addOption(setting("--format <name>", "overrides detection by content", FORMATS))
    .addOption(setting("--tensor <name>", "which tensor of a safetensors file", nonEmpty))
    .addOption(setting("--keys <file>", "a matrix's keys: an integer .npy, or one key a line", nonEmpty))
    .addOption(
      setting("--key-type <type>", "keys in text are strings unless this says u64", ["string", "u64"]),
    )
    .addOption(setting("--init <json>", "the table's init, as createTable takes it", typeOrJson))
    .addOption(
      setting("--optimizer <json>", "the table's optimizer: a type such as adagrad, or JSON", typeOrJson),
    )
    .action(importTable);
}

async function importTable(table: string, file: string, flags: ClientFlags & FileFlags): Promise<void> {
  const { ifExists, format, tensor, keys, keyType, init, optimizer } = flags;
  const options = { ifExists, format, tensor, keys, keyType, init, optimizer };
  const imported = await withClient(flags, (client) =>
    withProgressBar((report) =>
      client.importFile(table, file, {
        ...options,
        signal: stopSignal(),
        onProgress: ({ bytesRead, totalBytes, rows }) => report(bytesRead, totalBytes, rows),
      }),
    ),
  );
  const details = `${imported.format}, dim ${imported.dim}, ${imported.keyType} keys`;
  printResult(flags, { table, ...imported }, () => [
    `imported ${countOf(imported.rows, "row")} into ${table} (${details})`,
  ]);
}
