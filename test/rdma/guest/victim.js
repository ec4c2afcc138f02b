// A client on rxe1 that is there to be killed. It opens connections, and goes on using the last.
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "../../../dist/index.js";
import { onDevice } from "./support.js";

const [address, count] = process.argv.slice(2);
const options = onDevice("rxe1", { rdma: { qpPerTransfer: 2 }, slots: { count: 1, bytes: 68 * 1024 } });
let client;
for (let opened = 0; opened < Number(count); opened++) client = await connect(address, options);
const table = await client.createTable("rows", { dim: 64 });
console.log("connected");
for (;;) await Promise.all([table.get([1, 2, 3]), sleep(100)]);
