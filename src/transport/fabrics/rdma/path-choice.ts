import { isIPv6 } from "node:net";
import { networkInterfaces } from "node:os";
import { quote, RowlaneError } from "../../../base/errors.js";
import type { RdmaOptions } from "../../settings.js";
import type { Gid, Port } from "./devices.js";
import type { PackedAddress } from "./packed-address.js";

export interface Path {
  port: Port;
  gid: Gid;
}

export interface PathHints {
  /** This end of the TCP connection, and the interface that has that address. */
  localIp?: string | undefined;
  interfaceName?: string | undefined;
  /** The client's address, when the server chooses. */
  peer?: PackedAddress | undefined;
}

export function interfaceOf(ip: string): string | undefined {
  const bare = ip.split("%")[0];
  return Object.entries(networkInterfaces()).find(([, infos]) =>
    infos?.some(({ address }) => address === bare),
  )?.[0];
}

export function describeKind(address: PackedAddress): string {
  return address.link === "infiniband"
    ? "InfiniBand"
    : `RoCE ${address.roceVersion} over IPv${address.ipv6 ? 6 : 4}`;
}

export function canReach({ port, gid }: Path, peer: PackedAddress): boolean {
  if (peer.link === "infiniband" || port.link === "infiniband") return peer.link === port.link;
  return peer.ipv6 !== gid.isIpv4 && (peer.roceVersion === "any" || peer.roceVersion === gid.roceVersion);
}

/** Merits, weightiest first, as the digits of a binary number. */
function merit({ port, gid }: Path, { localIp, interfaceName }: PathHints): number {
  const isInfiniband = port.link === "infiniband";
  const merits = [
    isInfiniband || gid.roceVersion === "v2",
    isInfiniband || !gid.isLinkLocal,
    gid.text === localIp,
    interfaceName !== undefined && gid.interfaceName === interfaceName,
    isInfiniband,
    gid.isIpv4 !== isIPv6(localIp ?? ""),
  ];
  return merits.reduce((sum, holds) => sum * 2 + Number(holds), 0);
}

function narrow(paths: Path[], keeps: (path: Path) => boolean, problem: string, remedy: string): Path[] {
  const kept = paths.filter(keeps);
  if (kept.length === 0) throw new RowlaneError("ERR_RDMA_UNAVAILABLE", problem, { remedy });
  return kept;
}

/** Picks the device, port and GID, or says which requirement nothing meets. */
export function choosePath(ports: readonly Port[], wanted: RdmaOptions, hints: PathHints): Path {
  const { device, port: portNumber, gidIndex } = wanted;
  const listed = ports.map((port) => `${port.device.name} port ${port.number} (${port.state})`).join(", ");
  const named = ports.filter(
    (port) =>
      (device ?? port.device.name) === port.device.name && (portNumber ?? port.number) === port.number,
  );
  if (named.length === 0) {
    const asked = `${device === undefined ? "" : ` ${quote(device)}`}${portNumber ? ` with port ${portNumber}` : ""}`;
    throw new RowlaneError("ERR_RDMA_UNAVAILABLE", `There is no RDMA device${asked}`, {
      remedy: `Choose one of ${listed}, or leave it unset.`,
    });
  }
  const active = named.filter((port) => port.isActive);
  if (active.length === 0) {
    throw new RowlaneError("ERR_RDMA_UNAVAILABLE", `No usable RDMA port is active: ${listed}`, {
      remedy: "Bring the link up; InfiniBand also needs a subnet manager.",
    });
  }
  let paths = narrow(
    active.flatMap((port) => port.gids.map((gid) => ({ port, gid }))),
    ({ gid }) => (gidIndex ?? gid.index) === gid.index,
    gidIndex === undefined
      ? "No active RDMA port has a GID"
      : `No active RDMA port has a GID at index ${gidIndex}`,
    "Give its network interface an IP address; `rowlane doctor` lists the GIDs.",
  );
  const { peer } = hints;
  if (peer) {
    paths = narrow(
      paths,
      (path) => canReach(path, peer),
      `The peer uses ${describeKind(peer)}, and no usable GID here does`,
      "Set --gid-index on both ends to GIDs of one kind; `rowlane doctor` lists them.",
    );
  }
  return paths.reduce((best, path) => (merit(path, hints) > merit(best, hints) ? path : best));
}
