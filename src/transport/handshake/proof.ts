import { createHmac, timingSafeEqual } from "node:crypto";
import { z } from "zod";
import { RowlaneError } from "../../base/errors.js";
import type { Role, Steps } from "./steps.js";

const proofSchema = z.hex().length(64).optional();

function prove(token: string | undefined, role: Role, transcript: Uint8Array): string | undefined {
  if (token === undefined) return undefined;
  return createHmac("sha256", token).update(`rowlane ${role}`).update(transcript).digest("hex");
}

function check(given: string | undefined, expected: string | undefined, prover: Role): void {
  if (expected === undefined) return;
  if (given === undefined) throw new RowlaneError("ERR_AUTHENTICATION", `The ${prover} has no token`);
  if (!timingSafeEqual(Buffer.from(given), Buffer.from(expected))) {
    throw new RowlaneError("ERR_AUTHENTICATION", `The ${prover}'s token is a different one`);
  }
}

/**
 * Each end that has a token makes the other prove it, over both hellos and so both nonces. The client
 * goes first: a stranger learns nothing from the server that would help to guess the token.
 */
export async function proveToken(
  steps: Steps,
  token: string | undefined,
  transcript: Uint8Array,
  admit: () => void,
): Promise<void> {
  const clientProof = prove(token, "client", transcript);
  const serverProof = prove(token, "server", transcript);
  if (steps.role === "client") {
    await steps.swap("proof", z.unknown(), () => clientProof);
    check(await steps.swap("admission", proofSchema, () => {}), serverProof, "server");
    return;
  }
  const given = await steps.swap("proof", proofSchema, () => {});
  await steps.swap("admission", z.unknown(), () => {
    check(given, clientProof, "client");
    admit();
    return serverProof;
  });
}
