import { test } from "node:test";
import { testInGuest, whyNoGuest } from "../support/guest.js";

test("RDMA between two Soft-RoCE devices", { skip: whyNoGuest() }, (t) =>
  testInGuest(t, new URL("./guest/all.js", import.meta.url)),
);
