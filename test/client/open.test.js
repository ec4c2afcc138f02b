import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { open } from "../../dist/index.js";

test("an aborted open leaves its directory free", async (t) => {
  const data = mkdtempSync(join(tmpdir(), "rowlane-open-"));
  t.after(() => rmSync(data, { recursive: true, force: true }));
  await assert.rejects(open({ data, signal: AbortSignal.abort() }), { code: "ERR_ABORTED" });

  const controller = new AbortController();
  const opening = open({ data, signal: controller.signal });
  controller.abort();
  await assert.rejects(opening, { code: "ERR_ABORTED" });

  const client = await open({ data });
  assert.deepEqual(await client.tables(), []);
  await client.close();
});
