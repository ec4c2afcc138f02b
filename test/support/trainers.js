// A seeded training job. Its gradients depend on the rows read, so one wrong step spoils all later ones.
import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { connect } from "../../dist/index.js";
import { PATIENCE_MS, startNode } from "./process.js";
import { seededRandom } from "./random.js";

const TRAIN = "--train";
export const WORLD = 4;
const KEYS_PER_STEP = 48;
const TABLES = {
  adamw: { dim: 16, optimizer: { type: "adamw", learningRate: 0.01 } },
  adagrad: { dim: 7, optimizer: { type: "adagrad", learningRate: 0.1 } },
  rowwise: { dim: 3, optimizer: { type: "rowwise-adagrad", learningRate: 0.1 } },
  sgd: { dim: 33, optimizer: { type: "sgd", learningRate: 0.1 } },
};

function createTables(client) {
  const init = { type: "normal", std: 0.1 };
  return Promise.all(
    Object.entries(TABLES).map(([name, spec]) => client.createTable(name, { ...spec, init })),
  );
}

async function gradientsFor(table, random, step) {
  const keys = Array.from({ length: KEYS_PER_STEP }, () => random.int(0, 500));
  const { values } = await table.get(keys);
  const gradients = values.map((value) => value - random.float());
  return { table, keys, gradients, learningRate: 0.1 / (1 + (step % 7)) };
}

/** One rank, from `firstStep` up to but not including `endStep`. */
async function trainRank(client, { rank, firstStep = 0, endStep, beforeStep }) {
  const tables = await createTables(client);
  const run = client.run({ runId: 7n, rank, world: WORLD, firstStep });
  const random = seededRandom(`rank ${rank}`);
  // Each step draws the same amount, so a resumed rank finds its place in the stream by skipping.
  const drawsPerStep = tables.reduce((sum, { dim }) => sum + KEYS_PER_STEP * (1 + dim), 0);
  for (let draw = 0; draw < firstStep * drawsPerStep; draw++) random.uint32();
  for (let step = firstStep; step < endStep; step++) {
    await beforeStep?.(step);
    const updates = [];
    for (const table of tables) updates.push(await gradientsFor(table, random, step));
    await run.commit(step, updates);
  }
  await run.close();
}

/** Every rank within this process. */
export async function trainHere(client, steps) {
  await Promise.all(Array.from({ length: WORLD }, (_, rank) => trainRank(client, { ...steps, rank })));
}

/** Every rank in a process of its own. None begins a step until `allow` has been given a later one. */
export function startTrainers(t, address, endStep, { transports = ["shm", "tcp"], prefix } = {}) {
  const trainers = Array.from({ length: WORLD }, (_, rank) => {
    const job = { address, rank, endStep, transport: transports[rank % transports.length] };
    return startNode(t, import.meta.filename, [TRAIN, JSON.stringify(job)], { ipc: true, prefix });
  });
  const finished = Promise.all(
    trainers.map(async ({ exited }) => {
      const { code, stderr } = await exited;
      assert.equal(code, 0, stderr);
    }),
  );
  finished.catch(() => {}); // `reached` and `finish` report it.
  let latestStep = -1;
  trainers[0].child.on("message", (step) => {
    latestStep = step;
  });

  function allow(limitStep) {
    for (const { child } of trainers) child.stdin.write(`${limitStep}\n`);
  }

  /** Resolves when rank 0 has come to `step`. */
  async function reached(step) {
    while (latestStep < step) await Promise.race([once(trainers[0].child, "message"), finished]);
  }

  function finish() {
    allow(endStep);
    return finished;
  }
  return { allow, reached, finish };
}

if (process.argv[1] === import.meta.filename && process.argv[2] === TRAIN) {
  const { address, transport, ...job } = JSON.parse(process.argv[3]);
  const allowances = new EventEmitter();
  let limitStep = 0;
  process.stdin.setEncoding("utf8").on("data", (lines) => {
    limitStep = Number(lines.trim().split("\n").at(-1));
    allowances.emit("raised");
  });
  async function beforeStep(step) {
    process.send(step);
    while (step >= limitStep) await once(allowances, "raised");
  }
  const client = await connect(address, { transport, timeoutMs: PATIENCE_MS });
  await trainRank(client, { ...job, beforeStep });
  await client.close();
  process.exit();
}
