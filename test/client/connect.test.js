import assert from "node:assert/strict";
import { test } from "node:test";
import { connect, open, serve } from "../../dist/index.js";
import { startCluster } from "../support/cluster.js";
import { assertFails, countingRows, keyRange, readVectors } from "../support/tables.js";

test("a refused connection names the address, and says how to start a server", async () => {
  const server = await serve({ listen: "127.0.0.1:0" });
  await server.close();
  const message = new RegExp(`${server.address}.*rowlane serve`);
  await assertFails(connect(server.address), "ERR_CONNECTION_REFUSED", { message });
});

test("bad addresses and options are refused by name", async (t) => {
  const { address } = await startCluster(t);
  for (const bad of [7470, [], null])
    await assertFails(connect(bad), "ERR_INVALID_ARGUMENT", { message: /address.*HOST:PORT/ });
  const failures = [
    [/transport/, connect(address, { transport: "udp" })],
    [/transport: expected "auto"/, connect(address, { transport: 1 })],
    [/"timeout" is unknown; .*timeoutMs/, connect(address, { timeout: 5 })],
    [/slots.count/, connect(address, { slots: { count: 65 } })],
    [/slots.bytes/, connect(address, { slots: { bytes: 4096 } })],
    [/maxMemory/, open({ maxMemory: "1G" })],
    [/durability needs a data directory/, open({ durability: "fsync" })],
    [/port/, serve({ listen: "127.0.0.1:0", port: 1 })],
    [/which of the 2/, serve({ listen: "127.0.0.1:0", shards: 2 })],
    [/below the 2/, serve({ listen: "127.0.0.1:0", shard: 2, shards: 2 })],
    [/1 addresses for 2/, serve({ listen: "127.0.0.1:0", shard: 0, shards: 2, peers: [address] })],
  ];
  await Promise.all(failures.map(([message, call]) => assertFails(call, "ERR_INVALID_OPTION", { message })));
});

test("any one address, or all in any order, finds every shard", async (t) => {
  const { addresses } = await startCluster(t, { shards: 3 });
  for (const target of [addresses[2], addresses.toReversed()]) {
    const client = await connect(target);
    t.after(() => client.close());
    assert.deepEqual(
      client.connections.map(({ shard, address, connected }) => ({ shard, address, connected })),
      addresses.map((address, shard) => ({ shard, address, connected: true })),
    );
  }
});

test("shards that do not make up one cluster are refused", async (t) => {
  const shard = async (options) => {
    const server = await serve({ listen: "127.0.0.1:0", shards: 2, ...options });
    t.after(() => server.close());
    return server.address;
  };
  const [first, twin, modulo] = [
    await shard({ shard: 0 }),
    await shard({ shard: 0 }),
    await shard({ shard: 1, hash: "mod" }),
  ];
  await assertFails(connect(first), "ERR_CLUSTER_UNAVAILABLE", { message: /shard 1 of 2/ });
  await assertFails(connect([first, modulo]), "ERR_WRONG_SHARD", { message: /hash mod/ });
  await assertFails(connect([first, twin, await shard({ shard: 1 })]), "ERR_WRONG_SHARD", {
    message: /second shard 0/,
  });
});

for (const [hash, column] of Object.entries({ city: "city_hash", mod: "simple_mod" })) {
  test(`rows go to the shard that ${hash} routing names`, async (t) => {
    const cluster = await startCluster(t, { shards: 3, hash });
    const table = await (await cluster.connect()).createTable("items", { dim: 1 });
    const expected = [0, 0, 0];
    for (const route of readVectors("slot-protocol").routing) {
      await table.put([BigInt(route.key)], countingRows(1, 1));
      expected[route[column][3]]++;
      assert.deepEqual(
        cluster.shards.map(({ server }) => server.stats().tables[0].rows),
        expected,
      );
    }
  });
}

test("a handle keeps the learning rate that it was made with", async (t) => {
  const cluster = await startCluster(t);
  const [first, second] = [await cluster.connect(), await cluster.connect()];
  const early = await first.createTable("items", { dim: 1, optimizer: { learningRate: 1 } });
  await second.createTable("items", { dim: 1, optimizer: { learningRate: 10 } });
  await early.stats();
  await early.update([0], Float32Array.of(1));
  await (await first.table("items")).update([1], Float32Array.of(1));
  assert.deepEqual((await early.get(keyRange(2))).values, Float32Array.of(-1, -10));
});

test("a result too large to allocate is a coded error, and the client goes on", async (t) => {
  const client = await open();
  t.after(() => client.close());
  const table = await client.createTable("items", { dim: 16_384 });
  const count = 2 ** 24;
  await assertFails(table.get(new BigUint64Array(count)), "ERR_INVALID_ARGUMENT");
  const offsets = new Uint32Array(count).fill(1, -1);
  await assertFails(table.pool([1], offsets), "ERR_INVALID_ARGUMENT");
  assert.deepEqual((await table.get([1])).found, Uint8Array.of(0));
});
