// Runs inside scripts/softroce-vm, from rxe1 to rxe0, and prints its results as JSON.
import { getting, rowlaneReader } from "../contestants.js";
import { alternate, type Contestant, type Plan } from "../measure.js";
import { verbsMegabytesPerSecond } from "../peers/perftest.js";
import { startLink, startShard, TRANSFER_BYTES, TRANSFERS_IN_FLIGHT } from "../peers/rowlane.js";
import { Stage } from "../processes.js";
import { REFERENCE } from "../workload.js";
import type { GuestContestant } from "./links.js";

/** Emulation is slow to fill a table, and far slower on the link than on any cache miss. */
const WORKLOAD = { ...REFERENCE, rows: 100_000 };
const PERFTEST_ITERATIONS = 100;
const plan: Plan = JSON.parse(process.argv[2] ?? "");

const perftest =
  (program: "ib_write_bw" | "ib_read_bw"): Contestant =>
  async () => ({
    value: await verbsMegabytesPerSecond(program, TRANSFER_BYTES, PERFTEST_ITERATIONS, TRANSFERS_IN_FLIGHT),
  });

const rates = await Stage.run(async (stage) => {
  const listening = { rdma: { device: "rxe0" } };
  const dialling = { transport: "rdma", rdma: { device: "rxe1" } };
  const { write, read } = await startLink(stage, listening, dialling, 1e6);
  const shard = await startShard(stage, WORKLOAD, listening);
  const getRows = getting(WORKLOAD, rowlaneReader(await shard.table(dialling)));
  const get: Contestant = async (durationMs) => {
    const sample = await getRows(durationMs);
    return { ...sample, value: sample.value * WORKLOAD.dim * Float32Array.BYTES_PER_ELEMENT };
  };
  const contestants = {
    write,
    ib_write_bw: perftest("ib_write_bw"),
    read,
    ib_read_bw: perftest("ib_read_bw"),
    get,
  };
  return alternate<GuestContestant>({ ...plan, roundMs: 2 * plan.roundMs }, contestants);
});
console.log(JSON.stringify(rates));
