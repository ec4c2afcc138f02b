import { test } from "node:test";
import { testInGuest, whyNoGuest } from "../support/guest.js";

test("setting up RDMA connections, on Soft-RoCE", { skip: whyNoGuest() }, (t) =>
  testInGuest(t, new URL("./guest/all-set-up.js", import.meta.url)),
);
