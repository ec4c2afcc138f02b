// Runs the `rowlane` command as users do: in its own process.
import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { startNode } from "./process.js";

const MAIN = new URL("../../dist/cli/main.js", import.meta.url);

/**
 * A developer's own settings, such as ROWLANE_SERVER or ROWLANE_DATA, must not point a test at real data.
 * Extra certificates only slow every start.
 */
const UNSET = Object.fromEntries(
  Object.keys(process.env)
    .filter((name) => /^(ROWLANE_(?!ADDON_DIR$)|NODE_EXTRA_CA_CERTS$)/.test(name))
    .map((name) => [name, undefined]),
);

/** `options` are those of `startNode`. */
export function startCli(t, args, options = {}) {
  return startNode(t, MAIN, args, { ...options, env: { ...UNSET, ...options.env } });
}

/** Gives `{ code, signal, stdout, stderr }`. */
export function runCli(t, args, options) {
  return startCli(t, args, options).exited;
}

/** The result of a command that must succeed. */
export async function runJson(t, args, options) {
  const { code, stdout, stderr } = await runCli(t, [...args, "--json"], options);
  assert.equal(code, 0, stderr);
  return JSON.parse(stdout);
}

/** `rowlane serve`, once it listens: on a free loopback port, unless `args` say where. */
export async function startServer(t, args = [], { timeoutMs, ...options } = {}) {
  const where = args.includes("--listen") || args.includes("--peers") ? [] : ["--listen", "127.0.0.1:0"];
  const server = startCli(t, ["serve", ...where, ...args], options);
  const [, address] = await server.waitForLine(/^listening on (.+)$/, { timeoutMs });
  /** The log's records so far that have this message. */
  const logged = (message) =>
    server.output.stderr
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line))
      .filter(({ msg }) => msg === message);
  return { ...server, address, logged };
}

/** Checks the status, and that the output is one error message with no stack trace. */
export function assertFailure({ code, stdout, stderr }, status, pattern) {
  assert.match(stderr, pattern);
  assert.doesNotMatch(stderr, /^\s+at /m);
  assert.equal(stdout, "");
  assert.equal(code, status, stderr);
}

export function scratchDirectory(t) {
  const directory = mkdtempSync(join(tmpdir(), "rowlane-cli-"));
  // Retries, because this runs before a server that the test started later is stopped.
  t.after(() => rmSync(directory, { recursive: true, force: true, maxRetries: 5 }));
  return directory;
}
