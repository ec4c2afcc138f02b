import { BlockList, isIPv6 } from "node:net";
import { quote, RowlaneError } from "./errors.js";

export interface HostPort {
  host: string;
  port: number;
}

export const DEFAULT_ADDRESS = "127.0.0.1:7470";

const loopback = new BlockList();
loopback.addSubnet("127.0.0.0", 8);
loopback.addAddress("::1", "ipv6");

/** Parses HOST:PORT or [IPV6]:PORT. */
export function parseAddress(address: string): HostPort {
  const match = /^(?:\[([^\s\]]+)\]|([^\s:/[\]]+)):(\d{1,5})$/.exec(address);
  const host = match?.[1] ?? match?.[2];
  const port = Number(match?.[3]);
  if (host === undefined || port > 65535) {
    throw new RowlaneError("ERR_INVALID_OPTION", `${quote(String(address))} is not an address`, {
      remedy: `Write it as HOST:PORT, such as ${DEFAULT_ADDRESS} or [::1]:7470.`,
    });
  }
  return { host, port };
}

export function formatAddress({ host, port }: HostPort): string {
  return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
}

export function isLoopback(ip: string): boolean {
  return loopback.check(ip, isIPv6(ip) ? "ipv6" : "ipv4");
}

/** Whether `host` means "every interface", which can be listened on but not dialled from elsewhere. */
export function isWildcard(host: string): boolean {
  return host === "0.0.0.0" || host === "::";
}
