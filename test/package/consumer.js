// A user's program. It is copied into a project that has installed the package.
import { connect } from "rowlane";
import { dial } from "rowlane/transport";

const address = process.argv[2];
const client = await connect(address);
const words = await client.createTable("words", { dim: 2, keyType: "string" });
await words.put(["cat", "dog"], Float32Array.of(1, 2, 3, 4));
const { values } = await words.get(["dog", "cat"]);
const transports = client.connections.map(({ transport }) => transport);
await client.close();

const peer = await dial(address, { transport: "tcp" });
console.log(JSON.stringify({ values: [...values], transports: [...transports, peer.info.transport] }));
await peer.close();
