import assert from "node:assert/strict";
import { assertFails, floats, keyRange } from "../../support/tables.js";

export const catalogCases = {
  async "tables have their own keys, and are listed by name with their settings"({ client }) {
    const longest = `${"é".repeat(31)}x`;
    const first = await client.createTable(longest, { dim: 1 });
    const second = await client.createTable("b/c d", { dim: 2, optimizer: { type: "adamw" } });
    await first.put([1, 2], floats(1, 2));
    await second.put([1], floats(3, 4));
    assert.deepEqual((await (await client.table(longest)).get([1])).values, floats(1));
    const common = { dtype: "float32", keyType: "u64", init: { type: "zeros" } };
    const adamw = {
      type: "adamw",
      learningRate: 0.001,
      beta1: 0.9,
      beta2: 0.999,
      eps: 1e-8,
      weightDecay: 0.01,
    };
    assert.deepEqual(await client.tables(), [
      { name: "b/c d", dim: 2, ...common, optimizer: adamw, ...(await second.stats()) },
      {
        name: longest,
        dim: 1,
        ...common,
        optimizer: { type: "sgd", learningRate: 0.01 },
        ...(await first.stats()),
      },
    ]);
  },

  async "creating a table again keeps its rows, and may change only the learning rate"({ client }) {
    const table = await client.createTable("items", { dim: 1, optimizer: { learningRate: 1 } });
    await table.put([1], floats(10));
    const again = await client.createTable("items", { dim: 1, optimizer: { learningRate: 2 } });
    await again.update([1], floats(1));
    assert.deepEqual((await table.get([1])).values, floats(8));
    const changes = [
      { dim: 2 },
      { keyType: "string" },
      { init: { type: "normal" } },
      { optimizer: { type: "adamw" } },
    ];
    for (const change of changes) {
      const message = new RegExp(`has ${Object.keys(change)[0]}`);
      await assertFails(client.createTable("items", { dim: 1, ...change }), "ERR_TABLE_MISMATCH", {
        message,
      });
    }
    assert.equal((await client.table("items")).optimizer.learningRate, 2);
  },

  async "concurrent creations agree on one table"({ client }) {
    const tables = await Promise.all(
      Array.from({ length: 6 }, () => client.createTable("items", { dim: 1 })),
    );
    await Promise.all(
      tables.map((table, index) => table.put(keyRange(10, 10 * index), new Float32Array(10))),
    );
    assert.equal((await tables[0].stats()).rows, 60);
  },

  async "a handle follows its name to a new table of the same shape, and no other"({ client }) {
    const table = await client.createTable("items", { dim: 1 });
    await table.put([1], floats(1));
    await client.dropTable("items");
    await client.createTable("items", { dim: 1, optimizer: { learningRate: 3 } });
    await table.update(keyRange(9), new Float32Array(9).fill(1));
    assert.deepEqual((await table.get(keyRange(9))).values, new Float32Array(9).fill(-3));

    await client.dropTable("items");
    const wider = await client.createTable("items", { dim: 2 });
    await assertFails(table.get([1]), "ERR_TABLE_CHANGED", { message: /dim 2, not 1/ });
    await assertFails(table.put([1], floats(1)), "ERR_TABLE_CHANGED", { outcome: "none" });
    assert.equal((await wider.stats()).rows, 0);
  },

  async "an unknown or dropped table is named in the error"({ client }) {
    const table = await client.createTable("items", { dim: 1 });
    await client.dropTable("items");
    const expected = { message: /no table "items".*createTable/ };
    const reads = [
      () => client.table("items"),
      () => client.dropTable("items"),
      () => table.get([1]),
      () => table.pool([1], Uint32Array.of(0, 1)),
      () => table.stats(),
      () => table.scan().next(),
    ];
    for (const read of reads) await assertFails(read(), "ERR_TABLE_NOT_FOUND", expected);
    for (const write of ["put", "update"])
      await assertFails(table[write]([1], floats(1)), "ERR_TABLE_NOT_FOUND", {
        ...expected,
        outcome: "none",
      });
    assert.deepEqual(await client.tables(), []);
  },
};
