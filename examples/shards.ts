// Runs each shard in a process of its own, which ends with this one. Outside a demo, use `rowlane serve --shards N`.
import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { serve } from "rowlane";

export async function startShards(count: number): Promise<{ addresses: string[]; stop(): void }> {
  const children = Array.from({ length: count }, (_, shard) =>
    fork(import.meta.filename, [String(shard), String(count)]),
  );
  const addresses = await Promise.all(children.map(nextMessage));
  for (const child of children) child.send(addresses);
  await Promise.all(children.map(nextMessage));
  return {
    addresses,
    stop() {
      for (const child of children) child.kill();
    },
  };
}

function nextMessage(child: ChildProcess): Promise<string> {
  return new Promise((resolve, reject) => {
    child.once("message", resolve);
    child.once("exit", () => reject(new Error("A shard could not start")));
  });
}

async function serveShard(shard: number, shards: number): Promise<void> {
  process.on("disconnect", () => process.exit());
  const server = await serve({ listen: "127.0.0.1:0", shard, shards });
  process.send?.(server.address);
  const [addresses] = await once(process, "message");
  server.setPeers(addresses);
  process.send?.("ready");
}

if (process.argv[1] === import.meta.filename) {
  await serveShard(Number(process.argv[2]), Number(process.argv[3]));
}
