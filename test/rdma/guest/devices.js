import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { dial } from "../../../dist/transport/index.js";
import { until } from "../../support/process.js";
import { alter, assertCarries, connectPair, failureOf, KIB, onDevice, sh, startListener } from "./support.js";

const ANY_DEVICE = { rdma: { device: undefined } };
const pathOf = ({ info }) => `${info.device} ${info.gid}`;

/** The kernel updates its GID tables some time after an address has changed. */
function gidsSettle(pattern, count) {
  const table = () =>
    sh("cat /sys/class/infiniband/rxe[01]/ports/1/gids/? /sys/class/infiniband/rxe1/ports/1/gids/??");
  return until(() => (table().match(pattern)?.length ?? 0) === count, `${count} GIDs like ${pattern}`);
}

function onBothLinks(command) {
  return [0, 1].map((link) => `ip addr ${command(link + 1)} dev veth${link}`).join("; ");
}

async function removeIpv4(t) {
  sh(onBothLinks((host) => `del 192.0.2.${host}/24`));
  t.after(() => {
    sh(onBothLinks((host) => `add 192.0.2.${host}/24`));
    return gidsSettle(/ffff:c000:020[12]/g, 2);
  });
  await gidsSettle(/ffff:c000:020[12]/g, 0);
}

/** Both addresses are local, so the kernel would send over loopback, where Soft-RoCE does not listen. */
function routeIpv6OverTheLink() {
  sh("ip -6 rule add pref 100 lookup local; ip -6 rule del pref 0");
  for (const link of ["veth0", "veth1"]) sh(`ip -6 rule add pref 1 oif ${link} lookup main`);
}

describe("the path", () => {
  test("is a routable GID rather than the link-local one before it", async (t) => {
    const { client, server } = await connectPair(t);
    assert.deepEqual([pathOf(server), pathOf(client)], ["rxe0 192.0.2.1", "rxe1 192.0.2.2"]);
    assert.equal(client.info.gidIndex, 1);
  });

  test("follows the TCP connection's interface when no device is named", async (t) => {
    const server = { ...ANY_DEVICE, token: "secret" };
    const pair = await connectPair(t, { host: "192.0.2.2", server, client: server });
    assert.deepEqual([pathOf(pair.server), pathOf(pair.client)], ["rxe1 192.0.2.2", "rxe1 192.0.2.2"]);
    await assertCarries(t, pair.client, pair.server, 64 * KIB);
  });

  test("on the server is of the kind that the client chose", async (t) => {
    const { client, server } = await connectPair(t, { client: { rdma: { gidIndex: 0 } } });
    assert.deepEqual([pathOf(server), pathOf(client)], ["rxe0 fe80::ff:fe00:1", "rxe1 fe80::ff:fe00:2"]);
    await assertCarries(t, client, server, 64 * KIB);
  });

  test("that cannot be had is explained", async (t) => {
    const { address } = await startListener(t, { rdma: { gidIndex: 1 } });
    const cases = [
      [{ gidIndex: 0 }, /peer uses RoCE v2 over IPv6, and no usable GID here does.*--gid-index/],
      [{ gidIndex: 9 }, /No active RDMA port has a GID at index 9/],
      [{ device: "mlx5_9" }, /no RDMA device "mlx5_9".*rxe0 port 1/],
      [{ port: 2 }, /no RDMA device "rxe1" with port 2/],
    ];
    for (const [rdma, message] of cases) {
      const error = await failureOf(dial(address, onDevice("rxe1", { rdma })));
      assert.equal(error.code, "ERR_TRANSPORT_UNAVAILABLE");
      assert.match(error.message, message);
    }
  });

  test("on an IPv6-only host is link-local until there is a routable address", async (t) => {
    await removeIpv4(t);
    const linkLocal = await connectPair(t, { host: "[::1]" });
    assert.equal(pathOf(linkLocal.client), "rxe1 fe80::ff:fe00:2");
    await assertCarries(t, linkLocal.client, linkLocal.server, 64 * KIB);

    const [add, remove] = ["add", "del"].map((verb) => onBothLinks((host) => `${verb} 2001:db8::${host}/64`));
    alter(t, add, remove);
    routeIpv6OverTheLink();
    await gidsSettle(/2001:0db8/g, 2);
    const { client, server } = await connectPair(t, { host: "[::1]" });
    assert.deepEqual([pathOf(server), pathOf(client)], ["rxe0 2001:db8::1", "rxe1 2001:db8::2"]);
    await assertCarries(t, client, server, 64 * KIB);
  });

  test("can lie beyond a long gap in the GID table", async (t) => {
    const fillers = (verb) => `seq -f "addr ${verb} 192.0.2.%g/32 dev veth1" 101 130 | ip -batch -`;
    sh(fillers("add"));
    await gidsSettle(/ffff:c000:02(6[5-f]|7.|8[0-2])/g, 30);
    alter(t, "ip addr add 192.0.2.200/24 dev veth1", "ip addr del 192.0.2.200/24 dev veth1");
    await gidsSettle(/ffff:c000:02c8/g, 1);
    sh(fillers("del"));
    await gidsSettle(/ffff:c000:02(6[5-f]|7.|8[0-2])/g, 0);
    const token = "secret";
    const { server } = await connectPair(t, {
      host: "192.0.2.200",
      server: { ...ANY_DEVICE, token },
      client: { token },
    });
    assert.equal(pathOf(server), "rxe1 192.0.2.200");
    assert.ok(server.info.gidIndex >= 30);
  });
});

// Soft-RoCE cannot remove a device that a process has open, so this one stays, and is down from then on.
test("a device that appears while the process runs can be used", async (t) => {
  await connectPair(t);
  sh("ip link add veth2 type veth peer name veth3; ip addr add 198.51.100.1/24 dev veth2");
  alter(t, "ip link set veth2 up; ip link set veth3 up", "ip link set veth2 down");
  sh("rdma link add rxe2 type rxe netdev veth2");
  const onNew = { rdma: { device: "rxe2" } };
  const { client, server } = await connectPair(t, { client: onNew, server: onNew });
  assert.equal(pathOf(client), "rxe2 198.51.100.1");
  await assertCarries(t, client, server, 64 * KIB);
});
