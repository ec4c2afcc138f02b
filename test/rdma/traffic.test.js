import { test } from "node:test";
import { testInGuest, whyNoGuest } from "../support/guest.js";

test("traffic over RDMA, on Soft-RoCE", { skip: whyNoGuest() }, (t) =>
  testInGuest(t, new URL("./guest/all-traffic.js", import.meta.url)),
);
