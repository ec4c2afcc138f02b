// Brings up one fabric on both ends. Anything that can fail happens inside a step, so both ends learn of it.
import { z } from "zod";
import { RowlaneError } from "../../base/errors.js";
import { DOORBELL, type Fabric, memoryKeySchema } from "../fabrics/fabric.js";
import { RdmaFabric } from "../fabrics/rdma/rdma-fabric.js";
import type { QueuePair } from "../fabrics/rdma/verbs.js";
import { ShmFabric } from "../fabrics/shm/shm-fabric.js";
import { TcpFabric } from "../fabrics/tcp/tcp-fabric.js";
import { OwnRegion } from "../memory/region.js";
import type { FabricName } from "../settings.js";
import { planSlots, type SlotOptions, type SlotWire } from "../slots/wire.js";
import type { RdmaOutcome } from "./greeting.js";
import type { Join } from "./joins.js";
import type { Keep } from "./scope.js";
import type { Steps } from "./steps.js";

const PROBE_TIMEOUT_MS = 5000;

export interface FabricContext {
  steps: Steps;
  join: Join;
  rdma: RdmaOutcome;
  lanes: number;
  slots: SlotOptions | undefined;
  /** Closes what it is given if this fabric is not the one in the end. */
  keep: Keep;
}

export interface ReadyFabric {
  fabric: Fabric;
  slots: { wire: SlotWire; region: OwnRegion } | undefined;
}

/** Runs `make` as a step that swaps only success or failure, and returns what it made. */
async function together<Made>(steps: Steps, name: string, make: () => Made | Promise<Made>): Promise<Made> {
  let made: Made | undefined;
  await steps.swap(name, z.unknown(), async () => {
    made = await make();
  });
  return made as Made;
}

async function openShm({ steps, join, keep }: FabricContext): Promise<Fabric> {
  const socket = await join("unix");
  const fabric = await together(steps, "shm", () => keep(new ShmFabric(socket)));
  const boardKey = await steps.swap("board", memoryKeySchema, () => fabric.boardKey);
  await together(steps, "mapped", () => fabric.useBoard(boardKey));
  return fabric;
}

async function openTcp({ join, keep }: FabricContext): Promise<Fabric> {
  return keep(new TcpFabric(await join("tcp")));
}

async function openRdma({ steps, rdma, lanes, keep }: FabricContext): Promise<Fabric> {
  const { endpoint, peer } = await together(steps, "rdma", () => {
    if ("failure" in rdma) throw rdma.failure;
    return rdma;
  });
  keep(endpoint);
  const ece = z.object({ vendorId: z.uint32(), options: z.uint32(), compMask: z.uint32() }).optional();
  const pairsSchema = z.array(z.object({ number: z.uint32(), ece })).length(lanes - 1);
  const addPairs = (): QueuePair[] => Array.from({ length: lanes - 1 }, () => endpoint.addPair());
  const pairFor = (index: number): QueuePair => endpoint.pairs[index + 1] as QueuePair;

  // The further queue pairs go through the same motions as the one in the hellos.
  if (steps.role === "client") {
    await steps.swap("offers", z.unknown(), () =>
      addPairs().map((pair) => ({ number: pair.number, ece: endpoint.queryEce(pair) })),
    );
    const answers = await steps.swap("answers", pairsSchema, () => {});
    return together(steps, "connected", async () => {
      for (const [index, answer] of answers.entries())
        await endpoint.connect(pairFor(index), answer.number, peer, answer.ece);
      return keep(new RdmaFabric(endpoint));
    });
  }
  const offers = await steps.swap("offers", pairsSchema, () => void addPairs());
  await steps.swap("answers", z.unknown(), async () => {
    const answers: z.output<typeof pairsSchema> = [];
    for (const [index, offer] of offers.entries()) {
      const pair = pairFor(index);
      answers.push({ number: pair.number, ece: await endpoint.accept(pair, offer.number, peer, offer.ece) });
    }
    return answers;
  });
  return together(steps, "connected", () => keep(new RdmaFabric(endpoint)));
}

/** Rings every lane and waits for the peer's rings: queue pairs connect happily over a path that drops everything. */
function probe(fabric: Fabric, keep: Keep): Promise<void> {
  return new Promise((resolve, reject) => {
    let unheard = fabric.lanes;
    let isOver = false;
    const finish = (error?: RowlaneError): void => {
      if (isOver) return;
      isOver = true;
      clearTimeout(timer);
      fabric.listen(undefined);
      if (error) reject(error);
      else resolve();
    };
    const giveUp = (): void =>
      finish(new RowlaneError("ERR_RDMA_LINK", `Nothing arrived over rdma in ${PROBE_TIMEOUT_MS} ms`));
    // Elsewhere silence means only a busy peer, which is no reason to fall back.
    const timer = fabric.name === "rdma" ? setTimeout(giveUp, PROBE_TIMEOUT_MS) : undefined;
    keep({ close: () => finish(new RowlaneError("ERR_CLOSED", "The set-up was given up")) });
    for (let lane = 0; lane < fabric.lanes; lane++) fabric.ring(lane, DOORBELL.pong);
    fabric.listen({
      onDoorbell: () => {
        if (--unheard === 0) finish();
      },
      onFailure: finish,
    });
    fabric.wake();
  });
}

async function openSlots(
  { steps, keep }: FabricContext,
  fabric: Fabric,
  wanted: SlotOptions,
): Promise<ReadyFabric["slots"]> {
  const ownBudgetBytes = fabric.memoryBudgetBytes();
  const peerBudgetBytes = await steps.swap("budget", z.int().min(0), () => ownBudgetBytes);
  const geometry = planSlots(wanted, fabric.lanes, Math.min(ownBudgetBytes, peerBudgetBytes));
  const byteLength = geometry.count * geometry.slotBytes;
  const region = await together(steps, "slots", () => {
    const made = new OwnRegion(byteLength);
    keep({ close: () => made.release() });
    return made;
  });
  const keySchema = memoryKeySchema.extend({ byteLength: z.literal(byteLength), writable: z.literal(true) });
  const key = await steps.swap("regions", keySchema, () => fabric.expose(region, true).key);
  const outbox = await together(steps, "ready", async () => fabric.mirror(await fabric.attach(key)));
  const { lanes, sharesMemory } = fabric;
  const inbox = region.view(Uint8Array);
  return {
    region,
    wire: {
      ...geometry,
      lanes,
      sharesMemory,
      crossesCores: sharesMemory,
      inbox,
      outbox,
      source: fabric,
      onDoorbell: () => {},
    },
  };
}

const OPENERS = { shm: openShm, rdma: openRdma, tcp: openTcp };

export async function setUpFabric(name: FabricName, context: FabricContext): Promise<ReadyFabric> {
  const fabric = await OPENERS[name](context);
  await together(context.steps, "probe", () => probe(fabric, context.keep));
  return { fabric, slots: context.slots && (await openSlots(context, fabric, context.slots)) };
}
