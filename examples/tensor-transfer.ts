// Moves a tensor between two processes, in both ways that rowlane/transport offers:
// `npm run compile && node build/examples/tensor-transfer.js`. ROWLANE_TRANSPORT picks the fabric.
import { fork } from "node:child_process";
import { allocate, dial, listen } from "rowlane/transport";

const SHAPE = [1024, 1024] as const;
const FLOATS = SHAPE[0] * SHAPE[1];

const sum = (tensor: Float32Array): number => tensor.reduce((total, value) => total + value, 0);

async function receive(): Promise<void> {
  const cache = allocate(FLOATS * Float32Array.BYTES_PER_ELEMENT);
  const tensor = cache.view(Float32Array);
  const listener = await listen("127.0.0.1:0", {
    onConnection(peer) {
      peer.handle("lease", () => ({ meta: peer.grant(cache, { access: "readwrite" }).descriptor }));
      peer.on("notice", ({ tag }) => console.log(`written: ${tag}, sum ${sum(tensor)}`));
      peer.handle<{ shape: number[] }>(
        "tensor",
        ({ meta }) => console.log(`sent: shape ${meta.shape.join(" x ")}, sum ${sum(tensor)}`),
        { into: () => [tensor] },
      );
    },
  });
  fork(import.meta.filename, [listener.address]).once("exit", async (code) => {
    process.exitCode = code ?? 1;
    await listener.close();
    cache.release();
  });
}

async function send(address: string): Promise<void> {
  const peer = await dial(address);
  console.log(`connected over ${peer.info.transport}`);
  const tensor = new Float32Array(FLOATS).fill(1);

  // One-sided: straight into the receiver's memory, which hears of it only through the notice.
  const { meta: remote } = await peer.call("lease");
  await peer.write(tensor, remote, { notice: "ones" });

  // As a message: checksummed, in order, and handed to a handler.
  await peer.send("tensor", { meta: { shape: SHAPE }, sections: [tensor.fill(2)] });
  await peer.close();
}

const [address] = process.argv.slice(2);
await (address === undefined ? receive() : send(address));
