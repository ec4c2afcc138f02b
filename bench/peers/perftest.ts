// The native benchmarks that transfers are compared with. Each is a server and a client, run together.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { isInstalled } from "../processes.js";

const MIB = 2 ** 20;
const run = promisify(execFile);

/** The numbers on the last line of the client's output that has any. */
async function runPair(
  prefix: string[],
  server: string,
  client: string,
  env: NodeJS.ProcessEnv = {},
): Promise<number[]> {
  const listening = 'until ss -Hltp | grep -q "pid=$server,"; do kill -0 $server || exit 1; sleep 0.05; done';
  const script = `${server} >/dev/null & server=$!; ${listening}; ${client} || { kill $server; exit 1; }; wait`;
  const { stdout } = await run("env", [...prefix, "sh", "-c", script], { env: { ...process.env, ...env } });
  const line = stdout.split("\n").findLast((text) => /^[\s\d.]+$/.test(text) && text.trim() !== "");
  if (!line) throw new Error(`No result in the output of ${client}:\n${stdout}`);
  return line.trim().split(/\s+/).map(Number);
}

export function whyNoUcx(): string | undefined {
  return isInstalled("ucx_perftest") && isInstalled("ss") ? undefined : "apt-get install ucx-utils iproute2";
}

/** ucx_perftest listens on every interface, so it gets a network namespace that has only loopback. */
async function ucx(test: string, transports: string, bytes: number, iterations: number): Promise<number[]> {
  const unshare = ["unshare", "--net", ...(process.getuid?.() === 0 ? [] : ["--map-root-user"])];
  const client = `ucx_perftest 127.0.0.1 -f -t ${test} -s ${bytes} -n ${iterations} -w ${Math.ceil(iterations / 10)}`;
  return runPair([...unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"], "ucx_perftest", client, {
    UCX_TLS: transports,
  });
}

export async function ucxGigabytesPerSecond(
  test: string,
  transports: string,
  bytes: number,
  iterations: number,
): Promise<number> {
  const overallMibPerSecond = (await ucx(test, transports, bytes, iterations))[5] as number;
  return (overallMibPerSecond * MIB) / 1e9;
}

/** It reports half a round trip. */
export async function ucxRoundTripUs(bytes: number): Promise<number> {
  return 2 * ((await ucx("ucp_am_lat", "sm,self", bytes, 200_000))[1] as number);
}

/** From rxe1 to rxe0, inside the guest. */
export async function verbsMegabytesPerSecond(
  program: "ib_write_bw" | "ib_read_bw",
  bytes: number,
  iterations: number,
  inFlight: number,
): Promise<number> {
  const command = `${program} -F -x 1 -s ${bytes} -n ${iterations} -t ${inFlight}`;
  const averageMibPerSecond = (
    await runPair([], `${command} -d rxe0`, `${command} -d rxe1 127.0.0.1`)
  )[3] as number;
  return (averageMibPerSecond * MIB) / 1e6;
}
