import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { Worker } from "node:worker_threads";
import { listen } from "../../dist/transport/index.js";

const LIBRARY = new URL("../../dist/transport/index.js", import.meta.url).href;
const DIAL = `
  const { library, address, transport } = require("node:worker_threads").workerData;
  import(library).then(({ dial }) => dial(address, { transport })).then((peer) => peer.send("ready"));
`;

for (const transport of ["shm", "tcp"]) {
  test(`a worker thread's ${transport} connection ends with it`, { timeout: 30_000 }, async (t) => {
    let onReady;
    const ready = new Promise((resolve) => {
      onReady = resolve;
    });
    const listener = await listen("127.0.0.1:0", {
      onConnection: (peer) => peer.handle("ready", () => onReady(peer)),
    });
    t.after(() => listener.close());
    const workerData = { library: LIBRARY, address: listener.address, transport };
    const worker = new Worker(DIAL, { eval: true, workerData });
    const closed = once(await ready, "close");
    await worker.terminate();
    const [error] = await closed;
    assert.equal(error.code, "ERR_CONNECTION_LOST");
  });
}
