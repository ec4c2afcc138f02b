// Reads any of MovieLens's ratings files (ratings.csv, ratings.dat, u.data), also after a spreadsheet saved it.
import { readFile } from "node:fs/promises";
import { parse } from "csv-parse/sync";
import type { Rating } from "./matrix-factorization.js";

const DELIMITERS = [",", ";", "\t", "::", "|"];
const HEADINGS = [/^user(id)?$/, /^(movie|item|film)(id)?$/, /^(rating|stars)$/];
const CSV_OPTIONS = {
  bom: true,
  record_delimiter: ["\r\n", "\n", "\r"],
  relax_column_count: true,
  relax_quotes: true,
  ltrim: true,
  skip_records_with_empty_values: true,
};
/** The table may start below a title, and most of the delimiters that are tried on it are wrong. */
const HEAD_OPTIONS = { ...CSV_OPTIONS, to_line: 20, skip_records_with_error: true };

interface Layout {
  delimiter: string;
  /** Where the user, the item and the rating are. */
  columns: number[];
  /** How many records come before the first rating. */
  headRecords: number;
  width: number;
}

export async function readRatings(path: string): Promise<Rating[]> {
  const bytes = await readFile(path);
  if (bytes.length === 0) throw new Error("it is empty");
  const layout = findLayout(bytes);
  const ratings: Rating[] = [];
  parse(bytes, {
    ...CSV_OPTIONS,
    delimiter: layout.delimiter,
    from: layout.headRecords + 1,
    on_record(cells, { lines }) {
      ratings.push(toRating(cells, layout, lines));
      return null;
    },
  });
  return ratings;
}

function findLayout(bytes: Buffer): Layout {
  const heads = DELIMITERS.map((delimiter) => ({
    delimiter,
    records: parse(bytes, { ...HEAD_OPTIONS, delimiter }),
  }));
  for (const { delimiter, records } of heads) {
    for (const [index, cells] of records.entries()) {
      const names = cells.map((cell) => cell.toLowerCase().replace(/[^a-z]/g, ""));
      const columns = HEADINGS.map((heading) => names.findIndex((name) => heading.test(name)));
      if (!columns.includes(-1)) return { delimiter, columns, headRecords: index + 1, width: cells.length };
    }
  }
  for (const { delimiter, records } of heads) {
    const cells = records[0] ?? [];
    const isBareRating = cells.length >= 3 && cells.slice(0, 3).every((cell) => isNumber(cell.trim()));
    if (isBareRating) return { delimiter, columns: [0, 1, 2], headRecords: 0, width: cells.length };
  }
  throw new Error(
    "found no columns named userId, movieId and rating. Give MovieLens's ratings.csv, unzipped, as plain text",
  );
}

function isNumber(text: string): boolean {
  return /^[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?$/i.test(text);
}

function toRating(cells: string[], { columns, width }: Layout, line: number): Rating {
  // An unquoted decimal comma would shift the cells after it.
  if (cells.slice(width).some((cell) => cell !== "")) {
    throw new Error(`line ${line} has ${cells.length} cells, where the first has ${width}`);
  }
  const [user = "", item = "", stars = ""] = columns.map((column) => cells[column]?.trim());
  if (!isNumber(stars))
    throw new Error(`line ${line} has ${JSON.stringify(stars)} for a rating, not a number`);
  return { user: toId(user, line), item: toId(item, line), stars: Number(stars.replace(",", ".")) };
}

function toId(text: string, line: number): number {
  // "31.0" is how pandas may write 31, but "1.000" could be a thousand.
  if (/^\d{1,15}(\.0{1,2})?$/.test(text)) return Number(text);
  throw new Error(`line ${line} has ${JSON.stringify(text)} for an id, which must be plain digits`);
}
