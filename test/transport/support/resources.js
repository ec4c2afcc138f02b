// What this process holds of the things that a connection takes.
import { readdirSync, readFileSync, readlinkSync, statSync } from "node:fs";
import { until } from "../../support/process.js";

function describeDescriptor(fd) {
  const path = `/proc/self/fd/${fd}`;
  try {
    return `descriptor of ${readlinkSync(path)}, inode ${statSync(path).ino}`;
  } catch {
    return ""; // The one that listed the folder.
  }
}

/** Sockets, files and shared mappings, each under a name that no later one shares. */
export function heldResources() {
  const descriptors = readdirSync("/proc/self/fd").map(describeDescriptor);
  const mappings = readFileSync("/proc/self/maps", "utf8").split("\n");
  return [
    ...descriptors.filter((name) => /of (socket:|\/(?!dev\/null))/.test(name)),
    ...mappings.filter((line) => line.includes("memfd:")),
  ];
}

/** Waits until the process holds nothing that it did not hold `before`. */
export async function assertReturnsTo(before) {
  const extra = () => heldResources().filter((name) => !before.includes(name));
  await until(
    () => extra().length === 0,
    () => `the release of:\n${extra().join("\n")}`,
    30_000,
  );
}
