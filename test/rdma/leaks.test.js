import { test } from "node:test";
import { testInGuest, whyNoGuest } from "../support/guest.js";

// It counts its own process's descriptors, so it shares that process with no other suite.
test("leaks over RDMA, on Soft-RoCE", { skip: whyNoGuest() }, (t) =>
  testInGuest(t, new URL("./guest/leaks.js", import.meta.url), {
    env: { ROWLANE_TEST_KILLS: process.env.ROWLANE_TEST_KILLS },
  }),
);
