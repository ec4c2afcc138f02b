import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { ERROR_CODES } from "../../dist/base/errors.js";

const ROOT = join(import.meta.dirname, "../..");
const read = (page) => readFileSync(join(ROOT, page), "utf8");
const pages = [
  "README.md",
  ...readdirSync(join(ROOT, "docs")).flatMap((name) => (name.endsWith(".md") ? `docs/${name}` : [])),
];

test("the errors page lists exactly the codes there are", () => {
  const listed = [...read("docs/errors.md").matchAll(/^\| `(ERR_\w+)`/gm)].map(([, code]) => code);
  assert.deepEqual(listed.sort(), [...ERROR_CODES].sort());
});

test("links between pages lead somewhere", () => {
  const links = pages.flatMap((page) =>
    [...read(page).matchAll(/\]\((?!https?:|#)([^)#]+)/g)].map(([, path]) => join(dirname(page), path)),
  );
  assert.ok(links.length > 0);
  assert.deepEqual(
    links.filter((path) => !existsSync(join(ROOT, path))),
    [],
  );
});
