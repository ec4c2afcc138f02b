import assert from "node:assert/strict";
import { once } from "node:events";
import { connect as connectSocket, createServer } from "node:net";
import { test } from "node:test";
import { connect } from "../../dist/index.js";
import { startCluster } from "../support/cluster.js";
import { until } from "../support/process.js";
import { assertSameBits, countingRows, keyRange, rowsByKey } from "../support/tables.js";

const DIM = 256;
const ROWS = 3000;
const BULK_BYTES = 256 * 1024;

/** Relays sockets to `address`. Once `jam.isArmed`, any that brings the client bulk data stalls until `clear()`. */
async function jammingRelay(t, address) {
  const [host, port] = address.split(":");
  const stalled = new Set();
  const clear = () => {
    jam.isArmed = false;
    for (const socket of stalled) socket.resume();
  };
  const jam = { isArmed: false, stalled, clear };
  const relay = createServer((near) => {
    const far = connectSocket({ host, port, noDelay: true });
    let passedBytes = 0;
    near.setNoDelay().pipe(far);
    far.on("data", (bytes) => {
      near.write(bytes);
      if (jam.isArmed) passedBytes += bytes.length;
      if (jam.isArmed && passedBytes > BULK_BYTES) stalled.add(far.pause());
    });
    for (const socket of [near, far]) {
      socket.on("error", () => {}).on("close", () => [near, far].map((end) => end.destroy()));
      t.after(() => socket.destroy());
    }
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  t.after(() => relay.close());
  return { address: `127.0.0.1:${relay.address().port}`, jam };
}

test("over TCP, gets and puts overtake a scan's batch that is stuck on the way", async (t) => {
  const cluster = await startCluster(t);
  const { address, jam } = await jammingRelay(t, cluster.address);
  const client = await connect(address, { transport: "tcp" });
  t.after(() => client.close());
  const table = await client.createTable("items", { dim: DIM });
  await table.put(keyRange(ROWS), countingRows(ROWS, DIM));

  jam.isArmed = true;
  let hasEnded = false;
  const scan = rowsByKey(table.scan(), DIM).finally(() => {
    hasEnded = true;
  });
  await until(() => jam.stalled.size > 0, "a batch to get stuck");
  for (let key = 0; key < 20; key++)
    assertSameBits((await table.get([key])).values, countingRows(1, DIM, key));
  await table.put([ROWS], countingRows(1, DIM));
  assert.equal(hasEnded, false);
  jam.clear();
  assert.equal((await scan).size, ROWS);
});
