import assert from "node:assert/strict";
import { it } from "node:test";
import { seededRandom } from "../../support/random.js";
import { assertSameBytes, coded, flush, KIB, regionFor, share } from "../support/pair.js";

export function grantCases({ connect }) {
  it("grants reading only, unless asked for more", async (t) => {
    const { client, server } = await connect(t);
    const region = regionFor(t, 8 * KIB);
    const contents = seededRandom(1).bytes(8 * KIB);
    region.view(Uint8Array).set(contents);
    const { remote } = await share(server, client, region);
    assert.equal(remote.access, "read");

    const ones = new Uint8Array(8 * KIB).fill(1);
    await assert.rejects(client.write(ones, remote), coded("ERR_ACCESS_DENIED"));
    await assert.rejects(client.write(ones, { ...remote, access: "readwrite" }), coded("ERR_ACCESS_DENIED"));
    await client.read(ones, remote);
    assertSameBytes(ones, contents);
  });

  it("grants in both directions", async (t) => {
    const { client, server } = await connect(t);
    for (const [owner, user] of [
      [server, client],
      [client, server],
    ]) {
      const region = regionFor(t, 16);
      const { remote } = await share(owner, user, region, "readwrite");
      await user.write(Float32Array.of(1, 2, 3, 4), remote);
      assert.deepEqual([...region.view(Float32Array)], [1, 2, 3, 4]);
    }
  });

  it("grants one region to several peers, each on its own terms", async (t) => {
    const [first, second] = [await connect(t), await connect(t)];
    const region = regionFor(t, 4);
    const writable = await share(first.server, first.client, region, "readwrite");
    const readable = await share(second.server, second.client, region, "read");
    const seen = new Uint32Array(1);

    await first.client.write(Uint32Array.of(7), writable.remote);
    await assert.rejects(second.client.write(seen, readable.remote), coded("ERR_ACCESS_DENIED"));
    await assert.rejects(second.client.write(seen, writable.remote), coded("ERR_INVALID_ARGUMENT"));
    writable.grant.revoke();
    await first.client.close();
    await second.client.read(seen, readable.remote);
    assert.equal(seen[0], 7);
  });

  const endings = {
    "revoking it": ({ grant }) => grant.revoke(),
    "disposing of it": ({ grant }) => grant[Symbol.dispose](),
    "releasing its region": ({ region }) => region.release(),
    "disposing of its region": ({ region }) => region[Symbol.dispose](),
  };
  for (const [how, end] of Object.entries(endings)) {
    it(`ends a grant by ${how}, and keeps the others`, async (t) => {
      const { client, server } = await connect(t);
      const [region, other] = [regionFor(t, 64), regionFor(t, 64)];
      const { grant, remote } = await share(server, client, region, "readwrite");
      const kept = await share(server, client, other, "readwrite");
      const bytes = new Uint8Array(64).fill(9);
      await client.write(bytes, remote);

      end({ grant, region });
      end({ grant, region });
      await flush(server, client);
      await assert.rejects(client.write(bytes, remote), coded("ERR_REGION_REVOKED"));
      await assert.rejects(client.read(bytes, remote), coded("ERR_REGION_REVOKED"));
      await client.write(bytes, kept.remote);
      assertSameBytes(other.view(Uint8Array), bytes);
    });
  }

  it("lets no write through once revoke has returned, though the peer has yet to hear", async (t) => {
    const { client, server } = await connect(t);
    const region = regionFor(t, 64);
    const { grant, remote } = await share(server, client, region, "readwrite");
    await client.write(new Uint8Array(64).fill(1), remote);
    grant.revoke();
    await assert.rejects(client.write(new Uint8Array(64).fill(2), remote), coded("ERR_REGION_REVOKED"));
    assertSameBytes(region.view(Uint8Array), new Uint8Array(64).fill(1));
  });

  it("takes nothing on trust from a descriptor", async (t) => {
    const { client, server } = await connect(t);
    const { remote } = await share(server, client, regionFor(t, 64), "readwrite");
    const bytes = new Uint8Array(65);
    await assert.rejects(client.read(bytes, { ...remote, byteLength: 4096 }), coded("ERR_OUT_OF_RANGE"));
    // The lowest ids would be the fabric's own memory.
    for (const id of [0, remote.id - 1, remote.id + 1]) {
      await assert.rejects(client.read(bytes, { ...remote, id }), coded("ERR_REGION_REVOKED"));
    }
    for (const junk of [undefined, null, 5, "lease", {}, { ...remote, id: "1" }]) {
      await assert.rejects(client.read(bytes, junk), coded("ERR_INVALID_ARGUMENT"));
    }
    await assert.rejects(server.read(bytes, remote), coded("ERR_INVALID_ARGUMENT"));
  });

  it("refuses to grant what is not a live region, or on a closed connection", async (t) => {
    const { client } = await connect(t);
    const [region, released] = [regionFor(t, 64), regionFor(t, 64)];
    released.release();
    assert.throws(() => client.grant(new Uint8Array(64)), coded("ERR_INVALID_ARGUMENT"));
    assert.throws(() => client.grant(released), coded("ERR_REGION_RELEASED"));
    assert.throws(() => client.grant(region, { access: "write" }), coded("ERR_INVALID_OPTION"));
    assert.throws(() => client.grant(region, { acess: "read" }), coded("ERR_INVALID_OPTION"));
    await client.close();
    assert.throws(() => client.grant(region), coded("ERR_CLOSED"));
  });
}
