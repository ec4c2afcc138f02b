import assert from "node:assert/strict";
import { describe, it } from "node:test";
import fc from "fast-check";
import { packAddress, unpackAddress } from "../../dist/transport/fabrics/rdma/packed-address.js";

const PROTOCOL_ERROR = { name: "RowlaneError", code: "ERR_PROTOCOL" };
const fromHex = (hex) => new Uint8Array(Buffer.from(hex.replaceAll(" ", ""), "hex"));

const GID = "00000000000000000000ffffc0000201";
const PATH = { mtuBytes: 4096, gidIndex: undefined, pkey: 0xffff, trafficClass: undefined };
const ROCE = { link: "ethernet", gid: fromHex(GID), ipv6: false, roceVersion: "v2", ...PATH };
const INFINIBAND = { link: "infiniband", lid: 0x1234, interfaceId: undefined, subnet: undefined, ...PATH };

/** Every way to choose one value for each field. */
function combinations(base, choices) {
  let addresses = [base];
  for (const [field, values] of Object.entries(choices)) {
    addresses = addresses.flatMap((address) => values.map((value) => ({ ...address, [field]: value })));
  }
  return addresses;
}

const PATH_CHOICES = {
  mtuBytes: [256, 512, 1024, 2048, 4096],
  gidIndex: [undefined, 0],
  pkey: [0xffff, 0x8001],
  trafficClass: [undefined, 0, 255],
};
const EVERY_ADDRESS = [
  ...combinations(ROCE, { ipv6: [false, true], roceVersion: ["v1", "v1.5", "v2", "any"], ...PATH_CHOICES }),
  ...combinations(INFINIBAND, {
    interfaceId: [undefined, fromHex("0102030405060708")],
    subnet: [undefined, fromHex("a1a2"), fromHex("b1b2b3b4b5b6b7b8")],
    ...PATH_CHOICES,
  }),
];

describe("the packed address", () => {
  for (const [name, address, hex] of [
    ["RoCE v2 over IPv4", ROCE, `48 ${GID}`],
    ["a traffic class, whose bit is no part of the version", { ...ROCE, trafficClass: 106 }, `c8 ${GID} 6a`],
    ["traffic class 0, which is not unset", { ...ROCE, trafficClass: 0 }, `c8 ${GID} 00`],
    ["RoCE v1", { ...ROCE, roceVersion: "v1" }, `08 ${GID}`],
    ["RoCE v1.5 over IPv6", { ...ROCE, roceVersion: "v1.5", ipv6: true }, `38 ${GID}`],
    [
      "RoCE with every field",
      {
        ...ROCE,
        roceVersion: "any",
        ipv6: true,
        mtuBytes: 1024,
        gidIndex: 5,
        pkey: 0x8001,
        trafficClass: 184,
      },
      `ff ${GID} 03 05 0180 b8`,
    ],
    ["a bare LID", INFINIBAND, "00 3412"],
    ["a site-local subnet", { ...INFINIBAND, subnet: fromHex("a1a2"), mtuBytes: 256 }, "12 3412 a1a2 01"],
    [
      "an interface id and a full subnet",
      { ...INFINIBAND, interfaceId: fromHex("0102030405060708"), subnet: fromHex("b1b2b3b4b5b6b7b8") },
      "60 3412 0102030405060708 b1b2b3b4b5b6b7b8",
    ],
  ]) {
    it(`has UCX's bytes for ${name}`, () => {
      assert.deepEqual(packAddress(address), fromHex(hex));
      assert.deepEqual(unpackAddress(fromHex(hex)), address);
    });
  }

  it("round-trips every valid flag combination", () => {
    const flagsSeen = new Set();
    for (const address of EVERY_ADDRESS) {
      const bytes = packAddress(address);
      flagsSeen.add(bytes[0]);
      assert.deepEqual(unpackAddress(bytes), address);
    }
    const combinationsWithTwoSubnets = 32;
    assert.equal(flagsSeen.size, 256 - combinationsWithTwoSubnets);
  });

  it("checks the length against the flags", () => {
    assert.throws(() => unpackAddress(new Uint8Array()), PROTOCOL_ERROR);
    for (const bytes of EVERY_ADDRESS.map(packAddress)) {
      assert.throws(() => unpackAddress(bytes.subarray(0, -1)), PROTOCOL_ERROR);
      assert.throws(() => unpackAddress(Uint8Array.of(...bytes, 0)), PROTOCOL_ERROR);
    }
  });

  it("refuses two subnets and unknown MTUs", () => {
    for (const hex of ["30 3412 a1a2 b1b2b3b4b5b6b7b8", "02 3412 00", "02 3412 06"]) {
      assert.throws(() => unpackAddress(fromHex(hex)), PROTOCOL_ERROR);
    }
  });

  it("accepts defaults that a peer spells out", () => {
    assert.deepEqual(unpackAddress(fromHex("06 3412 05 ffff")), INFINIBAND);
  });

  it("refuses to pack a value that does not fit, instead of truncating it", () => {
    for (const address of [
      { ...ROCE, trafficClass: 256 },
      { ...ROCE, gidIndex: -1 },
      { ...ROCE, pkey: 0x10000 },
      { ...ROCE, mtuBytes: 1500 },
      { ...ROCE, gid: new Uint8Array(15) },
      { ...INFINIBAND, lid: 1.5 },
      { ...INFINIBAND, interfaceId: new Uint8Array(4) },
      { ...INFINIBAND, subnet: new Uint8Array(4) },
    ]) {
      assert.throws(() => packAddress(address), { code: "ERR_INVALID_ARGUMENT" });
    }
  });

  it("gives an address or a coded error for any bytes", () => {
    let accepted = 0;
    const property = fc.property(fc.uint8Array({ maxLength: 24, size: "max" }), (bytes) => {
      let address;
      try {
        address = unpackAddress(bytes);
      } catch (error) {
        assert.equal(error.code, "ERR_PROTOCOL", error.stack);
        return;
      }
      accepted++;
      assert.deepEqual(unpackAddress(packAddress(address)), address);
    });
    fc.assert(property, { seed: 7470, numRuns: 5000 });
    assert.ok(accepted > 0);
  });
});
