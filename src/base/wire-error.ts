import { z } from "zod";
import { ERROR_CODES, type ErrorCode, RowlaneError } from "./errors.js";

const MAX_TEXT_LENGTH = 2000;
const text = z
  .string()
  .max(MAX_TEXT_LENGTH)
  .transform((value) => value.replace(/\p{Cc}/gu, " "));

/** An error as it crosses a connection. */
export const wireErrorSchema = z.object({
  code: z.string().max(64),
  problem: text,
  remedy: text,
  outcome: z.enum(["none", "partial", "unknown"]).optional(),
});
export type WireError = z.output<typeof wireErrorSchema>;

export function toWireError({ code, problem, remedy, outcome }: RowlaneError): WireError {
  return {
    code,
    problem: problem.slice(0, MAX_TEXT_LENGTH),
    remedy: remedy.slice(0, MAX_TEXT_LENGTH),
    outcome,
  };
}

/** A later release may send a code that this one lacks; its text is kept. */
export function fromWireError({ code, problem, remedy, outcome }: WireError, prefix = ""): RowlaneError {
  const isKnown = ERROR_CODES.includes(code as ErrorCode);
  return new RowlaneError(isKnown ? (code as ErrorCode) : "ERR_INCOMPATIBLE_PEER", prefix + problem, {
    remedy,
    outcome,
  });
}
