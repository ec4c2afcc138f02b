import type { z } from "zod";
import { type ErrorCode, RowlaneError } from "./errors.js";

/** Parses `value`, or throws `code` with the name of the first field at fault. */
export function validate<Schema extends z.ZodType>(
  schema: Schema,
  value: unknown,
  code: ErrorCode,
  subject: string,
): z.output<Schema> {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const issue = result.error.issues[0];
  const field = issue?.path.length ? `, at ${issue.path.join(".")}` : "";
  throw new RowlaneError(code, `Bad ${subject}${field}: ${issue?.message}`);
}

/** Parses UTF-8 JSON from a peer or a file. */
export function validateJson<Schema extends z.ZodType>(
  schema: Schema,
  bytes: Uint8Array,
  code: ErrorCode,
  subject: string,
): z.output<Schema> {
  let value: unknown;
  try {
    value = JSON.parse(new TextDecoder().decode(bytes));
  } catch (cause) {
    throw new RowlaneError(code, `Bad ${subject}: not JSON`, { cause });
  }
  return validate(schema, value, code, subject);
}
