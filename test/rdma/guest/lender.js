// A listener on rxe0 in a process of its own. "lease" grants a region of the size in its meta.
import { allocate, listen } from "../../../dist/transport/index.js";
import { PATIENCE_MS } from "../../support/process.js";

const listener = await listen("127.0.0.1:0", {
  rdma: { device: "rxe0" },
  handshakeTimeoutMs: PATIENCE_MS,
  onConnection(peer) {
    peer.handle("lease", ({ meta: byteLength }) => {
      const region = allocate(byteLength);
      peer.once("close", () => region.release());
      return { meta: peer.grant(region, { access: "readwrite" }).descriptor };
    });
  },
});
console.log(`listening on ${listener.address}`);
