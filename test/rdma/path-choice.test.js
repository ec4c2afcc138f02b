// Hosts that the guest cannot imitate: InfiniBand, RoCE v1, and several adapters.
import assert from "node:assert/strict";
import { test } from "node:test";
import { describeGid } from "../../dist/transport/fabrics/rdma/devices.js";
import { choosePath } from "../../dist/transport/fabrics/rdma/path-choice.js";

const LINK_LOCAL = "fe80:0000:0000:0000:0202:c9ff:fe00:0001";
const IPV4 = "0000:0000:0000:0000:0000:ffff:c000:0201";
const IPV6 = "2001:0db8:0000:0000:0000:0000:0000:0001";

function port(name, link, gids, isActive = true) {
  return { device: { name }, number: 1, link, isActive, state: isActive ? "active" : "down", gids };
}

/** Like a hardware adapter, it lists each address under both RoCE versions. */
function roce(name, interfaceName, addresses, isActive) {
  const entries = addresses.flatMap((hex) => [
    [hex, "IB/RoCE v1"],
    [hex, "RoCE v2"],
  ]);
  const gids = entries.map(([hex, type], index) => describeGid(index, hex, type, interfaceName));
  return port(name, "ethernet", gids, isActive);
}

const infiniband = port("ib0", "infiniband", [describeGid(0, LINK_LOCAL)]);
const dualStack = roce("roce0", "eth0", [LINK_LOCAL, IPV6, IPV4]);
const unaddressed = roce("roce1", "eth1", [LINK_LOCAL]);
const down = roce("roce2", "eth2", [IPV4], false);
const roceV1Peer = { link: "ethernet", roceVersion: "v1", ipv6: false };

const CHOICES = [
  ["RoCE v2 over IPv4 by default", [down, unaddressed, dualStack], {}, "roce0 5"],
  ["IPv6 when TCP uses it", [dualStack], { localIp: "::1" }, "roce0 3"],
  ["a routable GID over TCP's own interface", [unaddressed, dualStack], { interfaceName: "eth1" }, "roce0 5"],
  ["InfiniBand when TCP runs elsewhere", [dualStack, infiniband], { interfaceName: "eth9" }, "ib0 0"],
  ["the adapter that TCP runs over", [infiniband, dualStack], { interfaceName: "eth0" }, "roce0 5"],
  ["the client's RoCE version", [infiniband, dualStack], { peer: roceV1Peer }, "roce0 4"],
  [
    "the client's link layer",
    [dualStack, infiniband],
    { localIp: "192.0.2.1", peer: { link: "infiniband" } },
    "ib0 0",
  ],
];

for (const [name, ports, hints, expected] of CHOICES) {
  test(`chooses ${name}`, () => {
    const path = choosePath(ports, {}, hints);
    assert.equal(`${path.port.device.name} ${path.gid.index}`, expected);
  });
}

test("says why no path will do", () => {
  const refusals = [
    [[down], {}, /No usable RDMA port is active: roce2 port 1 \(down\).*Bring the link up/],
    [[roce("roce3", "eth3", [])], {}, /No active RDMA port has a GID.*IP address/],
    [[infiniband], { peer: roceV1Peer }, /The peer uses RoCE v1 over IPv4/],
  ];
  for (const [ports, hints, message] of refusals) {
    assert.throws(() => choosePath(ports, {}, hints), { code: "ERR_RDMA_UNAVAILABLE", message });
  }
});
