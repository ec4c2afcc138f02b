import { existsSync, readFileSync } from "node:fs";

const CAP_IPC_LOCK = 1n << 14n;
const UID_MAP = "/proc/self/uid_map";
/** Each use may take this fraction of what is left, so that later connections find some too. */
const SHARES = 8;

/** The capability counts only in the first user namespace, so root in a rootless container has a limit. */
function isExempt(): boolean {
  const capabilities = /^CapEff:\s*(\w+)/m.exec(readFileSync("/proc/self/status", "utf8"))?.[1];
  if (!(BigInt(`0x${capabilities ?? 0}`) & CAP_IPC_LOCK)) return false;
  return !existsSync(UID_MAP) || /^\s*0\s+0\s+4294967295\s*$/.test(readFileSync(UID_MAP, "utf8"));
}

/** RLIMIT_MEMLOCK, or Infinity for a process that is exempt from it. */
export function memlockLimitBytes(): number {
  if (isExempt()) return Number.POSITIVE_INFINITY;
  const limit = /^Max locked memory\s+(\d+)/m.exec(readFileSync("/proc/self/limits", "utf8"))?.[1];
  return limit === undefined ? Number.POSITIVE_INFINITY : Number(limit);
}

/** What the kernel counts against the limit: registrations and, on real cards, queues. */
export function pinnedBytes(): number {
  return Number(/^VmPin:\s*(\d+)/m.exec(readFileSync("/proc/self/status", "utf8"))?.[1] ?? 0) * 1024;
}

export function memlockShareBytes(): number {
  const shareBytes = Math.max(0, memlockLimitBytes() - pinnedBytes()) / SHARES;
  return Math.floor(Math.min(shareBytes, Number.MAX_SAFE_INTEGER));
}
