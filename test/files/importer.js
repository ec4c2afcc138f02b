// Starts to import a file as table "t", and is killed once some of its rows are on the shards.
import { connect } from "../../dist/index.js";

const [address, path] = process.argv.slice(2);
const client = await connect(address);
let batches = 0;
function onProgress() {
  if (++batches === 2) process.kill(process.pid, "SIGKILL");
}
await client.importFile("t", path, { ifExists: "replace", onProgress });
await client.close();
