import { test } from "node:test";
import { testInGuest, whyNoGuest } from "../support/guest.js";

const SECONDS_PER_KILL = 20;
const kills = process.env.ROWLANE_TEST_KILLS;

// It counts its own process's descriptors, so it shares that process with no other suite.
test("leaks over RDMA, on Soft-RoCE", { skip: whyNoGuest() }, (t) =>
  testInGuest(t, new URL("./guest/leaks.js", import.meta.url), {
    env: { ROWLANE_TEST_KILLS: kills },
    timeoutS: 900 + SECONDS_PER_KILL * Number(kills ?? 0),
  }),
);
