import { readFileSync } from "node:fs";
import { SocketAddress } from "node:net";
import { messageOf, RowlaneError } from "../../../base/errors.js";
import { errnoName } from "../../../base/native.js";
import { READABLE, Watcher } from "../../sockets/watcher.js";
import { type DeviceEvent, type OpenedDevice, type PortAttributes, verbs } from "./verbs.js";

/** GID tables are long and filled from the front. */
const EMPTY_GIDS_BEFORE_GIVING_UP = 16;
const MAX_GID_INDEX = 255;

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

let devices: Device[] = [];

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
      devices = devices.filter((other) => other !== device);
    }
  };
  const watcher = new Watcher(device.eventFd, onReady, { keepsProcessAlive: false });
  watcher.watchFor(READABLE);
  return device;
}

function openDevices(): Device[] {
  const addon = verbs();
  let found: ReturnType<typeof addon.openDevices>;
  try {
    found = addon.openDevices();
  } catch (cause) {
    throw noDevice(`the kernel offers no verbs interface (${messageOf(cause)})`);
  }
  const opened = found.filter((device) => "handle" in device);
  if (opened.length > 0) return opened.map(watchEvents);
  const refused = found.filter((device) => "errno" in device);
  if (refused.length === 0) throw noDevice("libibverbs lists none");
  const names = refused.map(({ name, errno }) => `${name} (${errnoName(errno)})`).join(", ");
  throw new RowlaneError("ERR_RDMA_UNAVAILABLE", `Cannot open the RDMA device ${names}`, {
    remedy: "Give this user, or this container, read and write access to /dev/infiniband.",
  });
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
    return undefined; // The kernel refuses to describe an empty entry.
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

function readGids(device: Device, port: number, link: Port["link"]): Gid[] {
  const folder = `/sys/class/infiniband/${device.name}/ports/${port}`;
  const gids: Gid[] = [];
  for (let index = 0, empty = 0; index <= MAX_GID_INDEX && empty < EMPTY_GIDS_BEFORE_GIVING_UP; index++) {
    const hex = readAttribute(`${folder}/gids/${index}`);
    const isEmpty = hex === undefined || hex.endsWith("0000:0000:0000:0000");
    empty = isEmpty ? empty + 1 : 0;
    if (isEmpty) continue;
    const attribute = (name: string): string | undefined =>
      link === "ethernet" ? readAttribute(`${folder}/gid_attrs/${name}/${index}`) : undefined;
    gids.push(describeGid(index, hex, attribute("types"), attribute("ndevs")));
  }
  return gids;
}

/** Every port as it is now. Throws ERR_RDMA_UNAVAILABLE if there is no device. */
export function listPorts(): Port[] {
  if (devices.length === 0) devices = openDevices();
  return devices.flatMap((device) =>
    Array.from({ length: device.ports }, (_, index) => {
      const number = index + 1;
      const attributes = verbs().queryPort(device.handle, number);
      const isActive = /^(PORT_)?ACTIVE$/i.test(attributes.state);
      return { ...attributes, device, number, isActive, gids: readGids(device, number, attributes.link) };
    }),
  );
}
