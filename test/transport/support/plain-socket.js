// Ordinary sockets, for playing a peer byte by byte.
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { setImmediate as nextTurn } from "node:timers/promises";
import { parseAddress } from "../../../dist/base/address.js";
import { until } from "../../support/process.js";

function wrap(t, socket) {
  let unread = Buffer.alloc(0);
  socket.on("error", () => {});
  socket.on("data", (chunk) => {
    unread = Buffer.concat([unread, chunk]);
  });
  t.after(() => socket.destroy());

  /** Fewer bytes only if the other end closes first. */
  async function read(byteLength) {
    await until(() => unread.length >= byteLength || socket.closed, `${byteLength} bytes`);
    const bytes = unread.subarray(0, byteLength);
    unread = unread.subarray(byteLength);
    return bytes;
  }

  async function readHello() {
    const header = await read(8);
    return Buffer.concat([header, await read(header.readUInt32BE(4))]);
  }

  /** A reader in this process gets a turn after each byte. */
  async function drip(bytes) {
    for (const byte of bytes) {
      socket.write(Uint8Array.of(byte));
      await nextTurn();
    }
  }

  const write = (bytes) => void socket.write(bytes);
  /** Resolves, once the other end has closed, with whatever has not been read. */
  const rest = () => read(Number.POSITIVE_INFINITY);
  return { socket, read, readHello, write, drip, rest, isQuiet: () => !socket.closed && unread.length === 0 };
}

export async function connectPlain(t, address) {
  const socket = connect({ ...parseAddress(address), noDelay: true });
  await once(socket, "connect");
  return wrap(t, socket);
}

/** Gives the address of a server that hands each connection to `play`. */
export async function servePlain(t, play) {
  const server = createServer({ noDelay: true }, (socket) => play(wrap(t, socket)));
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  return `127.0.0.1:${server.address().port}`;
}
