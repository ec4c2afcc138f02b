// A port's address in UCX's layout: one flags byte, then only the fields that the flags name, unpadded.
import { dataViewOf } from "../../../base/bytes.js";
import { RowlaneError } from "../../../base/errors.js";

interface EthernetLink {
  link: "ethernet";
  gid: Uint8Array;
  ipv6: boolean;
  roceVersion: "v1" | "v1.5" | "v2" | "any";
}

interface InfinibandLink {
  link: "infiniband";
  lid: number;
  interfaceId?: Uint8Array | undefined;
  /** 2 bytes for a site-local subnet, else 8. */
  subnet?: Uint8Array | undefined;
}

interface Path {
  mtuBytes: number;
  gidIndex?: number | undefined;
  pkey: number;
  /** The whole 8-bit IP field, not DSCP. Unset is not 0: a side without one adopts its peer's. */
  trafficClass?: number | undefined;
}

export type PackedAddress = (EthernetLink | InfinibandLink) & Path;

const HAS_GID_INDEX = 1 << 0;
const HAS_MTU = 1 << 1;
const HAS_PKEY = 1 << 2;
const IS_ETHERNET = 1 << 3;
const HAS_TRAFFIC_CLASS = 1 << 7;

// Bits 4 to 6 on Ethernet. The version is masked, since a bare shift would take in the traffic class's bit.
const IS_IPV6 = 1 << 4;
const ROCE_VERSION_SHIFT = 5;
const ROCE_VERSION_MASK = 0b11;
const ROCE_VERSIONS = ["v1", "v1.5", "v2", "any"] as const;

// Bits 4 to 6 on InfiniBand.
const HAS_SHORT_SUBNET = 1 << 4;
const HAS_LONG_SUBNET = 1 << 5;
const HAS_INTERFACE_ID = 1 << 6;

const GID_BYTES = 16;
const INTERFACE_ID_BYTES = 8;
const SHORT_SUBNET_BYTES = 2;
const LONG_SUBNET_BYTES = 8;

/** On the wire an MTU is its place in this list, counted from 1, as in `enum ibv_mtu`. */
const MTUS_BYTES = [256, 512, 1024, 2048, 4096];
const DEFAULT_MTU_BYTES = 4096;
const DEFAULT_PKEY = 0xffff;

export function packAddress(address: PackedAddress): Uint8Array {
  const writer = new FieldWriter();
  if (address.link === "ethernet") packEthernet(writer, address);
  else packInfiniband(writer, address);

  const { mtuBytes, gidIndex, pkey, trafficClass } = address;
  if (!MTUS_BYTES.includes(mtuBytes)) throw cannotPack(`${mtuBytes} is not an MTU`);
  if (mtuBytes !== DEFAULT_MTU_BYTES) writer.flag(HAS_MTU).uint8("MTU", MTUS_BYTES.indexOf(mtuBytes) + 1);
  if (gidIndex !== undefined) writer.flag(HAS_GID_INDEX).uint8("GID index", gidIndex);
  if (pkey !== DEFAULT_PKEY) writer.flag(HAS_PKEY).uint16("P_Key", pkey);
  if (trafficClass !== undefined) writer.flag(HAS_TRAFFIC_CLASS).uint8("traffic class", trafficClass);
  return writer.finish();
}

function packEthernet(writer: FieldWriter, { gid, ipv6, roceVersion }: EthernetLink): void {
  writer.flag(IS_ETHERNET).flag(ROCE_VERSIONS.indexOf(roceVersion) << ROCE_VERSION_SHIFT);
  if (ipv6) writer.flag(IS_IPV6);
  writer.bytes("GID", gid, GID_BYTES);
}

function packInfiniband(writer: FieldWriter, { lid, interfaceId, subnet }: InfinibandLink): void {
  writer.uint16("LID", lid);
  if (interfaceId) writer.flag(HAS_INTERFACE_ID).bytes("interface id", interfaceId, INTERFACE_ID_BYTES);
  if (subnet?.length === SHORT_SUBNET_BYTES) {
    writer.flag(HAS_SHORT_SUBNET).bytes("subnet", subnet, SHORT_SUBNET_BYTES);
  } else if (subnet) {
    writer.flag(HAS_LONG_SUBNET).bytes("subnet", subnet, LONG_SUBNET_BYTES);
  }
}

export function unpackAddress(bytes: Uint8Array): PackedAddress {
  const reader = new FieldReader(bytes);
  const flags = reader.uint8();
  const link = flags & IS_ETHERNET ? unpackEthernet(reader, flags) : unpackInfiniband(reader, flags);
  const mtuBytes = flags & HAS_MTU ? unpackMtuBytes(reader) : DEFAULT_MTU_BYTES;
  const gidIndex = flags & HAS_GID_INDEX ? reader.uint8() : undefined;
  const pkey = flags & HAS_PKEY ? reader.uint16() : DEFAULT_PKEY;
  const trafficClass = flags & HAS_TRAFFIC_CLASS ? reader.uint8() : undefined;
  reader.finish();
  return { ...link, mtuBytes, gidIndex, pkey, trafficClass };
}

function unpackEthernet(reader: FieldReader, flags: number): EthernetLink {
  const versionIndex = ((flags >> ROCE_VERSION_SHIFT) & ROCE_VERSION_MASK) as 0 | 1 | 2 | 3;
  return {
    link: "ethernet",
    gid: reader.bytes(GID_BYTES),
    ipv6: (flags & IS_IPV6) !== 0,
    roceVersion: ROCE_VERSIONS[versionIndex],
  };
}

function unpackInfiniband(reader: FieldReader, flags: number): InfinibandLink {
  if (flags & HAS_SHORT_SUBNET && flags & HAS_LONG_SUBNET) throw badAddress("its flags name two subnets");
  const lid = reader.uint16();
  const interfaceId = flags & HAS_INTERFACE_ID ? reader.bytes(INTERFACE_ID_BYTES) : undefined;
  let subnet: Uint8Array | undefined;
  if (flags & HAS_SHORT_SUBNET) subnet = reader.bytes(SHORT_SUBNET_BYTES);
  if (flags & HAS_LONG_SUBNET) subnet = reader.bytes(LONG_SUBNET_BYTES);
  return { link: "infiniband", lid, interfaceId, subnet };
}

function unpackMtuBytes(reader: FieldReader): number {
  const code = reader.uint8();
  const mtuBytes = MTUS_BYTES[code - 1];
  if (mtuBytes === undefined) throw badAddress(`its MTU code is ${code}, outside 1 to ${MTUS_BYTES.length}`);
  return mtuBytes;
}

/** UCX writes numbers in host order, which is little-endian on x64 and arm64 alike. */
class FieldWriter {
  #flags = 0;
  readonly #fields: number[] = [];

  flag(bits: number): this {
    this.#flags |= bits;
    return this;
  }

  uint8(name: string, value: number): void {
    if ((value & 0xff) !== value) throw cannotPack(`its ${name} is ${value}, outside 0 to 255`);
    this.#fields.push(value);
  }

  uint16(name: string, value: number): void {
    if ((value & 0xffff) !== value) throw cannotPack(`its ${name} is ${value}, outside 0 to 65535`);
    this.#fields.push(value & 0xff, value >> 8);
  }

  bytes(name: string, value: Uint8Array, byteLength: number): void {
    if (value.length !== byteLength)
      throw cannotPack(`its ${name} has ${value.length} bytes, not ${byteLength}`);
    this.#fields.push(...value);
  }

  finish(): Uint8Array {
    return Uint8Array.of(this.#flags, ...this.#fields);
  }
}

class FieldReader {
  #unread: Uint8Array;

  constructor(bytes: Uint8Array) {
    this.#unread = bytes;
  }

  uint8(): number {
    return dataViewOf(this.bytes(1)).getUint8(0);
  }

  uint16(): number {
    return dataViewOf(this.bytes(2)).getUint16(0, true);
  }

  bytes(byteLength: number): Uint8Array {
    if (this.#unread.length < byteLength) throw badAddress("it is shorter than its flags say");
    const copy = new Uint8Array(this.#unread.subarray(0, byteLength));
    this.#unread = this.#unread.subarray(byteLength);
    return copy;
  }

  finish(): void {
    if (this.#unread.length > 0) throw badAddress("it is longer than its flags say");
  }
}

function cannotPack(problem: string): RowlaneError {
  return new RowlaneError("ERR_INVALID_ARGUMENT", `Cannot pack the RDMA address: ${problem}`);
}

function badAddress(problem: string): RowlaneError {
  return new RowlaneError("ERR_PROTOCOL", `Bad RDMA address from the peer: ${problem}`);
}
