// Keeps a connection busy on every route until it is killed. Arguments: a transport, and an address to dial if any.
import { allocate, dial, listen } from "../../../dist/transport/index.js";

const [transport, address] = process.argv.slice(2);
const region = allocate(2 ** 20);
const sections = [new Uint8Array(10), new Uint8Array(100_000), new Uint8Array(2 ** 20)];
const options = { transport, poolBytes: 2 ** 19 };

function serve(peer) {
  peer.handle("lease", () => ({ meta: peer.grant(region, { access: "readwrite" }).descriptor }));
  peer.handle("echo", (message) => message);
  peer.handle("never", () => new Promise(() => {}));
  peer.handle("work", async ({ meta: remote }) => {
    for (;;) await Promise.all([peer.call("echo", { sections }), peer.write(region, remote, { notice: 1 })]);
  });
}

if (address) serve(await dial(address, options));
else console.log((await listen("127.0.0.1:0", { ...options, onConnection: serve })).address);
