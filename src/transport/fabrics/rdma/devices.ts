import { readFileSync } from "node:fs";
import { SocketAddress } from "node:net";
import { messageOf, RowlaneError } from "../../../base/errors.js";
import { errnoName, errnoOf } from "../../../base/native.js";
import { READABLE, Watcher } from "../../sockets/watcher.js";
import { type DeviceEvent, type OpenedDevice, type PortAttributes, verbs } from "./verbs.js";

export type ObjectKind = "pd" | "channel" | "cq" | "qp" | "mr";

export interface Device extends OpenedDevice {
  /** How many of each object this process holds on the device. */
  readonly held: Record<ObjectKind, number>;
  readonly eventListeners: Set<(event: DeviceEvent) => void>;
}

export interface Gid {
  index: number;
  bytes: Uint8Array;
  /** As an IP address. */
  text: string;
  roceVersion: "v1" | "v2" | undefined;
  isIpv4: boolean;
  isLinkLocal: boolean;
  interfaceName: string | undefined;
}

export interface Port extends PortAttributes {
  device: Device;
  number: number;
  isActive: boolean;
  gids: Gid[];
}

const openDevices = new Map<string, Device>();

function watchEvents(opened: OpenedDevice): Device {
  const device: Device = {
    ...opened,
    held: { pd: 0, channel: 0, cq: 0, qp: 0, mr: 0 },
    eventListeners: new Set(),
  };
  const onReady = (): void => {
    const event = verbs().takeEvent(device.handle);
    if (event) for (const listener of device.eventListeners) listener(event);
    if (event?.failed === "device") {
      watcher.close();
      openDevices.delete(device.name);
    }
  };
  const watcher = new Watcher(device.eventFd, onReady, { keepsProcessAlive: false });
  watcher.watchFor(READABLE);
  return device;
}

function deviceNames(): string[] {
  const addon = verbs();
  try {
    return addon.listDevices().map(({ name }) => name);
  } catch (cause) {
    throw noDevice(`the kernel offers no verbs interface (${messageOf(cause)})`);
  }
}

function noDevice(why: string): RowlaneError {
  return new RowlaneError("ERR_RDMA_UNAVAILABLE", `This host has no RDMA device: ${why}`, {
    remedy:
      "If it has a card, load its driver and install its libibverbs provider (Debian: ibverbs-providers).",
  });
}

function readAttribute(path: string): string | undefined {
  try {
    return readFileSync(path, "utf8").trim();
  } catch {
    return undefined; // The entry has just been removed, or belongs to another network namespace.
  }
}

export function describeGid(
  index: number,
  hex: string,
  type: string | undefined,
  interfaceName: string | undefined,
): Gid {
  const address = new SocketAddress({ address: hex, family: "ipv6" }).address;
  const isIpv4 = address.startsWith("::ffff:");
  return {
    index,
    bytes: Buffer.from(hex.replaceAll(":", ""), "hex"),
    text: isIpv4 ? address.slice("::ffff:".length) : address,
    roceVersion: type === undefined ? undefined : type.endsWith("v2") ? "v2" : "v1",
    isIpv4,
    isLinkLocal: /^(fe80:|::ffff:169\.254\.)/.test(address),
    interfaceName,
  };
}

function readGids(device: Device, port: number, { link, gidIndexes }: PortAttributes): Gid[] {
  const folder = `/sys/class/infiniband/${device.name}/ports/${port}`;
  return gidIndexes.flatMap((index) => {
    const hex = readAttribute(`${folder}/gids/${index}`);
    if (hex === undefined || hex.endsWith("0000:0000:0000:0000")) return [];
    const attribute = (name: string): string | undefined =>
      link === "ethernet" ? readAttribute(`${folder}/gid_attrs/${name}/${index}`) : undefined;
    return describeGid(index, hex, attribute("types"), attribute("ndevs"));
  });
}

function portsOf(name: string): Port[] {
  const device = openDevices.get(name) ?? watchEvents(verbs().openDevice(name));
  openDevices.set(name, device);
  return Array.from({ length: device.ports }, (_, index) => {
    const number = index + 1;
    const attributes = verbs().queryPort(device.handle, number);
    const isActive = /^(PORT_)?ACTIVE$/i.test(attributes.state);
    return { ...attributes, device, number, isActive, gids: readGids(device, number, attributes) };
  });
}

/** Every port as it is now, on the devices that answer. Throws ERR_RDMA_UNAVAILABLE if there is none. */
export function listPorts(): Port[] {
  const refusals: string[] = [];
  const ports = deviceNames().flatMap((name) => {
    try {
      return portsOf(name);
    } catch (error) {
      const errno = errnoOf(error);
      if (errno === undefined) throw error;
      refusals.push(`${name} (${errnoName(errno)})`);
      return [];
    }
  });
  if (ports.length > 0) return ports;
  if (refusals.length === 0) throw noDevice("libibverbs lists none");
  throw new RowlaneError("ERR_RDMA_UNAVAILABLE", `Cannot open the RDMA device ${refusals.join(", ")}`, {
    remedy: "Give this user, or this container, read and write access to /dev/infiniband.",
  });
}
