// What the clients do: overlapping calls that they sometimes give up on, beside a synchronous training run.
import assert from "node:assert/strict";
import { checkPrivateTable, checkSharedTable } from "./model.js";

const CALLS = 40;
const STEPS = 3;
const KEYS = Array.from({ length: 12 }, (_, key) => key);
const UNTOUCHED = -12345;
const optimizer = { learningRate: 1 };

/** A gradient that adds `amount` to one column of each of `count` rows. */
function addingTo(column, count, dim, amount = 1) {
  return Float32Array.from({ length: count * dim }, (_, at) => (at % dim === column ? -amount : 0));
}

export class Workload {
  calls = [];
  #random;
  #users = [];
  #clock = 0;
  #onAllStarted;

  constructor(random) {
    this.#random = random;
  }

  async addUser(client) {
    const rank = this.#users.length;
    this.#users.push({
      client,
      shared: await client.createTable("shared", { dim: CALLS, optimizer }),
      own: await client.createTable(`own${rank}`, { dim: 1, optimizer }),
      trained: await client.createTable("trained", { dim: CALLS, optimizer }),
    });
  }

  get hasCallsToStart() {
    return this.calls.length < CALLS;
  }

  /** Resolves when every call has settled. The calls themselves start through `events`. */
  async run() {
    const allStarted = new Promise((resolve) => {
      this.#onAllStarted = resolve;
    });
    const calls = allStarted.then(() => Promise.all(this.calls.map(({ settled }) => settled)));
    await Promise.all([calls, ...this.#users.map((user, rank) => this.#train(user, rank))]);
  }

  events() {
    if (!this.hasCallsToStart) return [];
    const pending = this.calls.filter(({ settledAt }) => settledAt === undefined);
    const giveUp = () => this.#random.pick(pending).controller.abort();
    return [
      { weight: 0.5, happen: () => this.#startAny() },
      ...(pending.length > 0 ? [{ weight: 0.1, happen: giveUp }] : []),
    ];
  }

  /** Reads everything once more, and holds the whole history against the model. */
  async check() {
    for (const user of this.#users) {
      await this.#start("get", user.own, KEYS).settled;
      await this.#start("get", user.shared, KEYS).settled;
    }
    for (const { error, into } of this.calls) {
      if (error && error.code !== "ERR_ABORTED") throw error;
      if (error && into)
        assert.ok(
          into.every((value) => value === UNTOUCHED),
          "A late answer was written out",
        );
    }
    checkSharedTable(
      this.calls.filter(({ table }) => table.name === "shared"),
      CALLS,
    );
    for (const { own } of this.#users) checkPrivateTable(this.calls.filter(({ table }) => table === own));
    await this.#checkTrained(this.#users[0].trained, KEYS, STEPS - 1);
  }

  #startAny() {
    const random = this.#random;
    const { shared, own } = random.pick(this.#users);
    const keys = random.shuffle(KEYS).slice(0, random.int(1, KEYS.length));
    if (random.int(0, 1) === 0) this.#start(random.pick(["update", "update", "get"]), shared, keys);
    else this.#start(random.pick(["put", "update", "update", "delete", "get", "get"]), own, keys);
    if (!this.hasCallsToStart) this.#onAllStarted();
  }

  #start(kind, table, keys) {
    const column = this.calls.length;
    const controller = new AbortController();
    const call = { kind, table, keys, controller, column, amount: 1 + column ** 2, startedAt: ++this.#clock };
    const rows =
      table.dim === 1
        ? new Float32Array(keys.length).fill(call.amount)
        : addingTo(column, keys.length, CALLS);
    const { signal } = controller;
    const requests = {
      get: () => table.get(keys, { signal, into: rows }),
      put: () => table.put(keys, rows, { signal }),
      update: () => table.update(keys, rows, { signal }),
      delete: () => table.delete(keys, { signal }),
    };
    // The array is the caller's again once the call has settled: nothing may read or write it after that.
    const settle = (outcome) =>
      Object.assign(call, outcome, { settledAt: ++this.#clock, into: rows.fill(UNTOUCHED) });
    call.settled = requests[kind]().then(
      (result) => settle({ result: structuredClone(result) }),
      (error) => settle({ error }),
    );
    this.calls.push(call);
    return call;
  }

  /** In each step, rank r adds 10^r to that step's column of every row. */
  async #train({ client, trained: table }, rank) {
    const run = client.run({ runId: 1, rank, world: this.#users.length, reduce: "sum" });
    for (let step = 0; step < STEPS; step++) {
      await run.commit(step, [
        { table, keys: KEYS, gradients: addingTo(step, KEYS.length, CALLS, 10 ** rank) },
      ]);
      await this.#checkTrained(table, [this.#random.pick(KEYS)], step);
    }
    await run.close();
  }

  async #checkTrained(table, keys, lastStep) {
    const allRanks = Number("1".repeat(this.#users.length));
    const { values } = await table.get(keys);
    assert.deepEqual(
      values,
      values.map((_, at) => (at % CALLS <= lastStep ? allRanks : 0)),
    );
  }
}
