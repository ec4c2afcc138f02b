/** Control characters, line separators, and the marks that reorder text. */
const UNSAFE_CHARACTERS = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;

/** Keeps a name or a key from driving the terminal or forging a line. The escapes are JSON's. */
export function escapeText(text: string): string {
  const asEscape = (character: string): string =>
    `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(UNSAFE_CHARACTERS, asEscape);
}

export function printLines(lines: readonly string[]): void {
  process.stdout.write(lines.map((line) => `${escapeText(line)}\n`).join(""));
}

/** Scripts wait for this line. */
export function printListening(address: string): void {
  printLines([`listening on ${address}`]);
}

/** Prints `result` as one line of JSON, or else the lines for people. */
export function printResult(flags: { json?: boolean }, result: unknown, describe: () => string[]): void {
  printLines(flags.json ? [JSON.stringify(result, bigintAsString)] : describe());
}

function bigintAsString(_name: string, value: unknown): unknown {
  return typeof value === "bigint" ? value.toString() : value;
}

export function alignColumns(rows: readonly (readonly string[])[]): string[] {
  const escapedRows = rows.map((row) => row.map(escapeText));
  const widths: number[] = [];
  for (const row of escapedRows) {
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, cell.length);
  }
  const pad = (cell: string, column: number): string => cell.padEnd(widths[column] ?? 0);
  return escapedRows.map((row) => row.map(pad).join("  ").trimEnd());
}

export function formatNumber(value: number, fractionDigits = 0): string {
  return value.toLocaleString("en-US", {
    minimumFractionDigits: fractionDigits,
    maximumFractionDigits: fractionDigits,
  });
}

export function countOf(count: number, noun: string): string {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}
