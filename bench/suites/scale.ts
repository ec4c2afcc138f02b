import { setTimeout as sleep } from "node:timers/promises";
import { getting, rowlaneReader } from "../contestants.js";
import { alternate, type Contestant, median, type Plan } from "../measure.js";
import { type Shard, startShard } from "../peers/rowlane.js";
import { Stage, type Worker } from "../processes.js";
import type { Report } from "../report.js";
import { fill, REFERENCE } from "../workload.js";

/** Several, since V8 shrinks its heap once, some seconds after the work has stopped. */
const IDLE_ROUNDS = 5;
const IDLE_MS = 5000;

async function startReaders(stage: Stage, shard: Shard, transport: string, count: number): Promise<Worker[]> {
  const workers = Array.from({ length: count }, () => stage.worker());
  await Promise.all(
    workers.map((worker, index) =>
      worker.call("prepareReader", shard.address, { transport }, REFERENCE, index + 1),
    ),
  );
  return workers;
}

/** The readers' total rate, and the worst of their latencies. */
function together(workers: readonly Worker[]): Contestant {
  return async (durationMs) => {
    const samples = await Promise.all(workers.map((worker) => worker.call("read", durationMs)));
    return {
      value: samples.reduce((sum, { value }) => sum + value, 0),
      p50Us: Math.max(...samples.map(({ p50Us = 0 }) => p50Us)),
      p99Us: Math.max(...samples.map(({ p99Us = 0 }) => p99Us)),
    };
  };
}

/** The worst among the shard and its readers, in the median round. */
async function loopDelayMs(
  { rounds, roundMs }: Plan,
  shard: Shard,
  readers: readonly Worker[],
): Promise<number> {
  const all = [shard.worker, ...readers];
  const delaysMs: number[] = [];
  for (let round = 0; round < rounds; round++) {
    await Promise.all(all.map((worker) => worker.call("watchLoop")));
    await together(readers)(roundMs);
    delaysMs.push(Math.max(...(await Promise.all(all.map((worker) => worker.call("loopDelayMs"))))));
  }
  return median(delaysMs);
}

async function idlePercent(workers: readonly Worker[]): Promise<number> {
  const cpuMs = async (): Promise<number> =>
    (await Promise.all(workers.map((worker) => worker.call("usage")))).reduce(
      (sum, usage) => sum + usage.cpuMs,
      0,
    );
  const percents: number[] = [];
  for (let round = 0; round < IDLE_ROUNDS; round++) {
    const beforeMs = await cpuMs();
    await sleep(IDLE_MS);
    percents.push((100 * ((await cpuMs()) - beforeMs)) / IDLE_MS);
  }
  return median(percents);
}

export function contention(plan: Plan, report: Report): Promise<void> {
  return Stage.run(async (stage) => {
    const shard = await startShard(stage, REFERENCE);
    const [shm, tcp] = [
      await startReaders(stage, shard, "shm", 4),
      await startReaders(stage, shard, "tcp", 4),
    ];
    const rates = await alternate(plan, { shm: together(shm), tcp: together(tcp) });
    report.measured("Batched get, four client processes in total", "M rows/s", rates);
    report.ratio("shared memory to TCP, four clients", rates.shm, rates.tcp, { atLeast: 1.5 });
    report.goal({
      title: "p99 on shared memory to TCP, four clients",
      value: Number(rates.shm.p99Us) / Number(rates.tcp.p99Us),
      unit: "×",
      atMost: 1,
    });
    report.goal({
      title: "event-loop delay at p99, one client",
      value: await loopDelayMs(plan, shard, shm.slice(0, 1)),
      unit: " ms",
      atMost: 2,
    });
    report.goal({
      title: "event-loop delay at p99, four clients",
      value: await loopDelayMs(plan, shard, shm),
      unit: " ms",
      atMost: 5,
    });
    const idle = await idlePercent([shard.worker, shm[0] as Worker, tcp[0] as Worker]);
    report.goal({
      title: "an idle shard and two of its idle clients",
      value: idle,
      unit: "% of a core",
      atMost: 1,
    });
  });
}

/** The growth of the shard's resident memory, with the loading client still connected. */
export async function memory(_plan: Plan, report: Report): Promise<void> {
  console.log("\nServer memory at 1M rows, beyond the floats");
  for (const dim of [1, 8, 128]) {
    await Stage.run(async (stage) => {
      const worker = stage.worker();
      const client = await stage.connect((await worker.call("serve", {})).address, {});
      const table = await client.createTable("rows", { dim });
      const before = await worker.call("usage");
      await fill(table, { ...REFERENCE, dim });
      const grownBytes = (await worker.call("usage")).rssBytes - before.rssBytes;
      const value = grownBytes / REFERENCE.rows - dim * Float32Array.BYTES_PER_ELEMENT;
      report.goal({ title: `memory at dim ${dim}`, value, unit: " bytes a row", atMost: 40 });
    });
  }
}

export function tenMillion(plan: Plan, report: Report): Promise<void> {
  return Stage.run(async (stage) => {
    const large = { ...REFERENCE, rows: 10 * REFERENCE.rows };
    const [smallShard, largeShard] = [await startShard(stage, REFERENCE), await startShard(stage, large)];
    const rates = await alternate(plan, {
      "1M rows": getting(REFERENCE, rowlaneReader(await smallShard.table({ transport: "shm" }))),
      "10M rows": getting(large, rowlaneReader(await largeShard.table({ transport: "shm" }))),
    });
    report.measured("Batched get by table size, shared memory", "M rows/s", rates);
    report.ratio("10M rows to 1M", rates["10M rows"], rates["1M rows"], { atLeast: 0.6 });
    report.goal({
      title: "longest put while growing to 10M rows",
      value: largeShard.longestPutMs,
      unit: " ms",
      atMost: 50,
    });
  });
}
