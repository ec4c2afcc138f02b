import { formatAddress, type HostPort, parseAddress } from "../base/address.js";
import { quote, RowlaneError } from "../base/errors.js";

const DEFAULT_ETCD_PORT = 2379;

/** Parses `etcd://HOST:PORT[,HOST:PORT]/NAME`. The name may be percent-encoded. */
export function parseClusterUrl(url: string): { endpoints: HostPort[]; cluster: string } {
  const [, hosts, path] = /^etcd:\/\/([^/]+)\/(.+)$/s.exec(url) ?? [];
  if (hosts === undefined || path === undefined) {
    throw new RowlaneError("ERR_INVALID_OPTION", "The etcd URL does not name both a host and a cluster", {
      remedy: "Write it as etcd://HOST:2379/NAME, with commas between several hosts.",
    });
  }
  return { endpoints: parseEndpoints(hosts), cluster: decodeName(path) };
}

/** Parses a comma-separated list of HOST:PORT, each with or without `http://` or `etcd://`. */
export function parseEndpoints(list: string): HostPort[] {
  // Checked first, so that no message repeats a password.
  if (list.includes("@") || list.includes("https://")) {
    throw new RowlaneError("ERR_INVALID_OPTION", "The etcd setting asks for TLS or a login", {
      remedy: "Rowlane supports neither; point it at a local `etcd grpc-proxy` that holds the certificates.",
    });
  }
  return list.split(",").map(parseEndpoint);
}

export function formatEndpoints(endpoints: readonly HostPort[]): string {
  return endpoints.map(formatAddress).join(",");
}

function parseEndpoint(endpoint: string): HostPort {
  const withoutScheme = endpoint.trim().replace(/^(?:http|etcd):\/\//, "");
  const address = withoutScheme.replace(/\/$/, "");
  try {
    return parseAddress(/:\d+$/.test(address) ? address : `${address}:${DEFAULT_ETCD_PORT}`);
  } catch {
    throw new RowlaneError("ERR_INVALID_OPTION", `${quote(endpoint)} is not an etcd endpoint`, {
      remedy: "Write it as http://HOST:2379, with commas between several.",
    });
  }
}

function decodeName(path: string): string {
  try {
    return decodeURIComponent(path);
  } catch {
    return path; // A lone % can only have been meant literally.
  }
}
