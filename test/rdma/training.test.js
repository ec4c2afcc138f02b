import { test } from "node:test";
import { open } from "../../dist/index.js";
import { trainBriefly } from "../examples/short-run.js";
import { testInGuest, whyNoGuest } from "../support/guest.js";

test("training and the command line over Soft-RoCE", { skip: whyNoGuest() }, async (t) => {
  const client = await open();
  const embedded = await trainBriefly(client).finally(() => client.close());
  const env = { EXPECTED_TABLES: JSON.stringify(embedded) };
  await testInGuest(t, new URL("training.guest.js", import.meta.url), { env });
});
