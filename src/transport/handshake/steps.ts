import type { z } from "zod";
import { KIB } from "../../base/bytes.js";
import { RowlaneError, toRowlaneError } from "../../base/errors.js";
import { validate } from "../../base/validate.js";
import { fromWireError, toWireError } from "../../base/wire-error.js";
import { encodeFrame, expectFrame, type Frame } from "../messages/frames.js";
import type { Stream } from "../sockets/stream.js";

const MAX_STEP_BYTES = 64 * KIB;

export type Role = "client" | "server";

/** A step failed on one end, and both know it: they are still in step, and may try something else. */
export class Declined extends Error {
  readonly reason: RowlaneError;

  constructor(reason: RowlaneError) {
    super(reason.message);
    this.reason = reason;
  }
}

/** Set-up after the ACK. In each step both ends do their part, then swap its result or its failure. */
export class Steps {
  readonly role: Role;
  readonly #control: Stream;

  constructor(control: Stream, role: Role) {
    this.#control = control;
    this.role = role;
  }

  async swap<Schema extends z.ZodType>(
    name: string,
    schema: Schema,
    part: () => unknown,
  ): Promise<z.output<Schema>> {
    let value: unknown;
    let failure: RowlaneError | undefined;
    try {
      value = await part();
    } catch (error) {
      failure = toRowlaneError(error);
    }
    this.#control.write([encodeFrame({ kind: "step", name, value, error: failure && toWireError(failure) })]);

    const theirs = await this.#nextFrame();
    if (theirs.kind !== "step" || theirs.name !== name) {
      throw new RowlaneError("ERR_PROTOCOL", `The peer skipped the ${name} step of the set-up`);
    }
    const peerRole = this.role === "client" ? "server" : "client";
    failure ??= theirs.error && fromWireError(theirs.error, `On the ${peerRole}: `);
    if (failure) throw new Declined(failure);
    return validate(schema, theirs.value, "ERR_PROTOCOL", `${name} step`);
  }

  #nextFrame(): Promise<Frame> {
    return this.#control.awaiting((resolve) => expectFrame(this.#control, MAX_STEP_BYTES, resolve));
  }
}
