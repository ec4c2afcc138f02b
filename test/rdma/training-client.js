// Two of these run in the guest. Each reports its connections, then trains or reads when told to.
import { createInterface } from "node:readline";
import { connect } from "../../dist/index.js";
import { trainBriefly } from "../examples/short-run.js";

const client = await connect(process.argv[2], { rdma: { device: "rxe1" } });
console.log(JSON.stringify({ uid: process.getuid(), connections: client.connections }));
for await (const command of createInterface(process.stdin)) {
  // No epochs leave the tables as the other client made them.
  console.log(JSON.stringify(await trainBriefly(client, command === "train" ? {} : { epochs: 0 })));
}
await client.close();
