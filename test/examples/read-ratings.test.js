import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { readRatings } from "../../build/examples/read-ratings.js";
import { scratchDirectory } from "../support/cli.js";

const HEADER = "userId,movieId,rating,timestamp\n";
const CLEAN = `${HEADER}1,31,2.5,1260759144\n671,163949,4.0,1074784724\n`;
const RATINGS = [
  { user: 1, item: 31, stars: 2.5 },
  { user: 671, item: 163949, stars: 4 },
];

const SAME = {
  "ratings.csv": CLEAN,
  "ratings.dat": "1::31::2.5::1\n671::163949::4::2\n",
  "u.data": "1\t31\t2.5\t1\n671\t163949\t4\t2",
  "a BOM, CRLF and empty rows": `\uFEFF${CLEAN},,,\n\n`.replaceAll("\n", "\r\n"),
  "UTF-16": Buffer.from(`\uFEFF${CLEAN}`, "utf16le"),
  "semicolons and decimal commas": `sep=;\n${CLEAN.replaceAll(",", ";").replaceAll(".", ",")}`,
  "a title and other column names": '"My" ratings\n\nRating,User ID,item_id\n2.5,1,31\n4,671,163949\n',
  "quotes and spaces": `${HEADER}"1", "31", "2,5", 1\n671 , 163949 , 4 , 2\n`,
  "an index column and float ids": ",userId,movieId,rating\n0,1.0,31.0,2.5\n1,671.0,163949.0,4.0\n",
  "tabs and an empty index heading": "\tuserId\tmovieId\trating\n0\t1\t31\t2.5\n1\t671\t163949\t4\n",
};

const REFUSED = {
  "an empty file": ["", /is empty/],
  "another of MovieLens's files": ["movieId,imdbId,tmdbId\n1,114709,862\n", /no columns named userId/],
  "an archive": [Buffer.concat([gzipSync(CLEAN), Buffer.from('\n"')]), /unzipped/],
  "a missing rating": [`${CLEAN}\n2,3,,4\n`, /line 5 has "" for a rating/],
  "an id with a thousands separator": [`${HEADER}1,1.000,2.5,4\n`, /line 2 has "1.000" for an id/],
  "an unquoted decimal comma": [`${HEADER}1,31,2,5,4\n`, /line 2 has 5 cells/],
};

function read(t, content) {
  const path = join(scratchDirectory(t), "ratings");
  writeFileSync(path, content);
  return readRatings(path);
}

for (const [name, content] of Object.entries(SAME)) {
  test(`ratings are read from ${name}`, async (t) => assert.deepEqual(await read(t, content), RATINGS));
}

for (const [name, [content, message]] of Object.entries(REFUSED)) {
  test(`${name} is refused with the cause`, (t) => assert.rejects(read(t, content), message));
}
