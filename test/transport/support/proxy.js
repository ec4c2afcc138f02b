// A TCP relay that can damage what passes through it.
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { parseAddress } from "../../../dist/base/address.js";

/** `alter(chunk)` may change the client's bytes in place. `sockets` lists the clients' sockets, oldest first. */
export async function startProxy(t, address, alter = () => {}) {
  const target = parseAddress(address);
  const sockets = [];
  const proxy = createServer({ noDelay: true }, (near) => {
    const far = connect({ ...target, noDelay: true });
    sockets.push(near);
    near.on("data", alter).pipe(far).pipe(near);
    near.on("error", () => {}).on("close", () => far.destroySoon());
    far.on("error", () => {}).on("close", () => near.destroySoon());
  });
  await once(proxy.listen(0, target.host), "listening");
  t.after(() => {
    proxy.close();
    for (const socket of sockets) socket.destroy();
  });
  return { address: `${target.host}:${proxy.address().port}`, sockets };
}
