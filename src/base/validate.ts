import { z } from "zod";
import { type ErrorCode, quote, RowlaneError } from "./errors.js";

/** Zod names an unknown key, but not those that could have been meant. */
const wording: z.core.ParseContext<z.core.$ZodIssue> = {
  error(issue) {
    if (issue.code !== "unrecognized_keys" || !(issue.inst instanceof z.ZodObject)) return undefined;
    const known = Object.keys(issue.inst.shape).join(", ");
    return `${quote(issue.keys[0] ?? "")} is unknown; expected ${known}`;
  },
};

/** Parses `value`, or throws `code` with the name of the first field at fault. */
export function validate<Schema extends z.ZodType>(
  schema: Schema,
  value: unknown,
  code: ErrorCode,
  subject: string,
): z.output<Schema> {
  const result = schema.safeParse(value, wording);
  if (result.success) return result.data;
  const { issues } = result.error;
  // A misspelt key also leaves the right one missing, and is the more useful of the two to report.
  const issue = issues.find((each) => each.code === "unrecognized_keys") ?? issues[0];
  const field = issue?.path.length ? `, at ${issue.path.join(".")}` : "";
  throw new RowlaneError(
    code,
    `Bad ${subject}${field}: ${issue?.message.replace(/^Invalid (input|option): /, "")}`,
  );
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
