// Node.js resolves names, connects and accepts; the connected descriptor then becomes a Stream.
import { once } from "node:events";
import { connect, createServer, type Server, type Socket } from "node:net";
import { formatAddress, type HostPort } from "../../base/address.js";
import { messageOf, RowlaneError, systemCodeOf } from "../../base/errors.js";
import { core } from "../../base/native.js";
import { Stream } from "./stream.js";

/** With libuv's ten probes a second apart, a host that vanishes is noticed within 15 s. */
const KEEP_ALIVE_MS = 5000;
const LISTEN_BACKLOG = 4096;

export interface OpenSocket {
  stream: Stream;
  localIp: string;
  remote: HostPort;
}

/** A TCP address, or a name in Linux's abstract socket namespace, which leaves no file behind. */
export type SocketAddress = HostPort | { unixName: string };

function toNetOptions(address: SocketAddress): HostPort | { path: string } {
  if ("host" in address) return address;
  // Node.js releases differ in how they pad an abstract name; one that fills the field is the same in all.
  return { path: `\0${address.unixName}`.padEnd(108, "-") };
}

function withoutMappedPrefix(ip = ""): string {
  return ip.replace(/^::ffff:(?=\d+\.)/, "");
}

function adopt(socket: Socket): OpenSocket {
  try {
    socket.setNoDelay(true).setKeepAlive(true, KEEP_ALIVE_MS);
    const { fd } = (socket as Socket & { _handle: { fd: number } })._handle;
    return {
      localIp: withoutMappedPrefix(socket.localAddress),
      remote: { host: withoutMappedPrefix(socket.remoteAddress), port: socket.remotePort ?? 0 },
      stream: new Stream(core().duplicateFd(fd)),
    };
  } finally {
    socket.destroy();
  }
}

export async function connectSocket(address: SocketAddress, signal: AbortSignal): Promise<OpenSocket> {
  core();
  const socket = connect(toNetOptions(address)).pause();
  try {
    await once(socket, "connect", { signal });
    return adopt(socket);
  } catch (cause) {
    socket.destroy();
    const name = "host" in address ? formatAddress(address) : "the peer's Unix socket";
    if (systemCodeOf(cause) === "ECONNREFUSED") {
      throw new RowlaneError("ERR_CONNECTION_REFUSED", `Nothing is listening at ${name}`, { cause });
    }
    throw new RowlaneError("ERR_CONNECTION_FAILED", `Cannot connect to ${name}: ${messageOf(cause)}`, {
      cause,
    });
  }
}

export async function listenSocket(
  address: SocketAddress,
  onSocket: (socket: OpenSocket) => void,
  onError: (error: unknown) => void,
): Promise<Server> {
  core();
  const server = createServer({ pauseOnConnect: true }, (socket) => {
    try {
      onSocket(adopt(socket));
    } catch (error) {
      onError(error);
    }
  });
  try {
    await once(
      server.listen({ ...toNetOptions(address), backlog: LISTEN_BACKLOG, exclusive: true }),
      "listening",
    );
  } catch (cause) {
    throw new RowlaneError("ERR_LISTEN_FAILED", `Cannot take the address (${messageOf(cause)})`, { cause });
  }
  return server.on("error", onError);
}
