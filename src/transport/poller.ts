// One loop for the whole process polls whatever expects work soon: it spins, then spins while giving
// up the core, then arms a wake-up and sleeps. It runs between microtasks, so that an answer and the
// next request need no turn of the event loop, and it returns to that loop once a slice is used up.
import { performance } from "node:perf_hooks";
import { core } from "../base/native.js";

const SLICE_MS = 0.25;
/** A yield is a system call, and delays the answer that it waits for. It pays only if someone wants the core. */
const YIELD_EVERY_MS = { alone: 0.015, contended: 0.001 };
/** A yield that takes longer than this has let another thread run. */
const LONE_YIELD_MS = 0.003;
const JUST_NOW = -1;

export abstract class PollSource {
  /** Whether spinning is worth it. When not, the source sleeps as soon as it is idle. */
  expectsWork: () => boolean = () => false;
  spinMs = 0;
  /** The poller's own. */
  isAwake = false;
  lastActiveMs = JUST_NOW;

  /** Does a bounded amount of work, and returns whether there was any. Never throws. */
  abstract poll(): boolean;
  /** Arranges for `wake` to be called when work arrives. */
  arm(): void {}
  disarm(): void {}

  wake(): void {
    this.lastActiveMs = JUST_NOW;
    if (!this.isAwake) {
      this.isAwake = true;
      this.disarm();
      awake.push(this);
    }
    if (state === "idle") scheduleTurn();
  }
}

const awake: PollSource[] = [];
const resolved = Promise.resolve();
let state: "idle" | "scheduled" | "yielding" = "idle";
let sliceEndsAtMs: number | undefined;
let yieldEveryMs = YIELD_EVERY_MS.alone;

/** A tick queued from a microtask runs once all microtasks have, and with them the callers' next requests. */
function scheduleTurn(): void {
  state = "scheduled";
  void resolved.then(queueTurn);
}

function queueTurn(): void {
  process.nextTick(turn);
}

function endSlice(): void {
  sliceEndsAtMs = undefined;
  if (state === "yielding") scheduleTurn();
}

/** Returns false if work slipped in before the wake-up was armed. */
function putToSleep(source: PollSource): boolean {
  source.arm();
  if (!source.poll()) return true;
  source.disarm();
  return false;
}

function pollAll(nowMs: number): boolean {
  let worked = false;
  for (let index = 0; index < awake.length; index++) {
    const source = awake[index] as PollSource;
    if (source.lastActiveMs === JUST_NOW) source.lastActiveMs = nowMs;
    if (!source.poll()) {
      if (source.expectsWork() && nowMs - source.lastActiveMs < source.spinMs) continue;
      if (putToSleep(source)) {
        source.isAwake = false;
        awake.splice(index--, 1);
        continue;
      }
    }
    source.lastActiveMs = JUST_NOW;
    worked = true;
  }
  return worked;
}

/** Returns when to yield next. */
function yieldCore(nowMs: number): number {
  core().yieldCpu();
  const afterMs = performance.now();
  yieldEveryMs = afterMs - nowMs > LONE_YIELD_MS ? YIELD_EVERY_MS.contended : YIELD_EVERY_MS.alone;
  return afterMs + yieldEveryMs;
}

function turn(): void {
  const startMs = performance.now();
  let yieldAtMs = startMs + yieldEveryMs;
  if (sliceEndsAtMs === undefined) {
    sliceEndsAtMs = startMs + SLICE_MS;
    setImmediate(endSlice);
  }
  for (let nowMs = startMs; nowMs < sliceEndsAtMs; nowMs = performance.now()) {
    if (pollAll(nowMs)) {
      scheduleTurn();
      return;
    }
    if (awake.length === 0) {
      state = "idle";
      return;
    }
    if (nowMs > yieldAtMs) yieldAtMs = yieldCore(nowMs);
  }
  state = "yielding";
}
