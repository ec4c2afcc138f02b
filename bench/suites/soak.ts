import { setTimeout as sleep } from "node:timers/promises";
import { median, type Plan } from "../measure.js";
import { startShard } from "../peers/rowlane.js";
import { Stage } from "../processes.js";
import type { Report } from "../report.js";
import { REFERENCE } from "../workload.js";
import { SOAK_ROWS } from "./soak-client.js";

const PERIODS = 40;
const PERIOD_MS = 15_000;
const MIB = 2 ** 20;

/** Ten minutes of mixed load on a journalled shard. One client process lasts throughout; others are killed at work. */
export function soak(_plan: Plan, report: Report): Promise<void> {
  return Stage.run(async (stage) => {
    const shard = await startShard(stage, { ...REFERENCE, rows: SOAK_ROWS }, { data: stage.directory() });
    const steady = stage.worker();
    const watched = [
      { name: "shard", worker: shard.worker, rssMib: [] as number[], descriptors: [] as number[] },
      { name: "client", worker: steady, rssMib: [] as number[], descriptors: [] as number[] },
    ];
    let visits = 0;
    for (let period = 0; period < PERIODS; period++) {
      await Stage.run(async (brief) => {
        const doomed = brief.worker().call("churn", shard.address, 10 * PERIOD_MS);
        doomed.catch(() => {}); // It is killed below; failing earlier loses the race.
        visits += await Promise.race([steady.call("churn", shard.address, PERIOD_MS), doomed]);
      });
      await sleep(200);
      for (const { worker, rssMib, descriptors } of watched) {
        const usage = await worker.call("usage");
        rssMib.push(usage.rssBytes / MIB);
        descriptors.push(usage.descriptors);
      }
    }
    console.log(`\nSoak: ${visits} connections closed in order, and ${PERIODS} clients killed`);
    // The first quarter is warm-up.
    const quarter = (values: number[], index: number): number =>
      median(values.slice((index * PERIODS) / 4, ((index + 1) * PERIODS) / 4));
    for (const { name, rssMib, descriptors } of watched) {
      console.log(
        `  ${name}: MiB by quarter ${[0, 1, 2, 3].map((index) => Math.round(quarter(rssMib, index))).join(", ")}`,
      );
      report.goal({
        title: `${name}'s memory, last quarter to second`,
        value: quarter(rssMib, 3) / quarter(rssMib, 1),
        unit: "×",
        atMost: 1.1,
      });
      report.goal({
        title: `${name}'s descriptors, last quarter to second`,
        value: quarter(descriptors, 3) / quarter(descriptors, 1),
        unit: "×",
        atMost: 1,
      });
    }
  });
}
