import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { RowlaneError, toRowlaneError } from "../../base/errors.js";

/** Unknown groups are the only nesting whose depth a peer chooses. */
const MAX_GROUP_DEPTH = 32;

/**
 * One level of a peer's protobuf message, read by proto2's rules: order is free, the last duplicate counts,
 * and a field with an unknown number or the wrong wire type is skipped.
 */
export class ProtoFields<Name extends string> {
  readonly #subject: string;
  readonly #fieldNumbers: Record<Name, number>;
  readonly #varints = new Map<number, number>();
  readonly #delimited = new Map<number, Uint8Array[]>();

  constructor(subject: string, fieldNumbers: Record<Name, number>, bytes: Uint8Array) {
    this.#subject = subject;
    this.#fieldNumbers = fieldNumbers;
    const reader = new BinaryReader(bytes);
    try {
      while (reader.pos < reader.len) this.#readField(reader);
    } catch (error) {
      throw toRowlaneError(error, "ERR_PROTOCOL", `The peer's ${subject} is not protobuf`);
    }
  }

  uint32(name: Name): number | undefined {
    return this.#varints.get(this.#fieldNumbers[name]);
  }

  /** A copy, since the caller may reuse its read buffer. */
  bytes(name: Name): Uint8Array | undefined {
    const last = this.#delimited.get(this.#fieldNumbers[name])?.at(-1);
    return last && new Uint8Array(last);
  }

  string(name: Name): string | undefined {
    const bytes = this.bytes(name);
    return bytes && Buffer.from(bytes).toString();
  }

  /** Repeats of a nested message merge, which is the same as reading them joined. */
  message(name: Name): Uint8Array | undefined {
    const parts = this.#delimited.get(this.#fieldNumbers[name]);
    return parts && Buffer.concat(parts);
  }

  requiredUint32(name: Name): number {
    return this.uint32(name) ?? this.#missing(name);
  }

  requiredBytes(name: Name): Uint8Array {
    return this.bytes(name) ?? this.#missing(name);
  }

  #readField(reader: BinaryReader): void {
    const [fieldNumber, wireType] = reader.tag();
    if (wireType === WireType.Varint) {
      this.#varints.set(fieldNumber, reader.uint32());
    } else if (wireType === WireType.LengthDelimited) {
      const parts = this.#delimited.get(fieldNumber) ?? [];
      parts.push(reader.bytes());
      this.#delimited.set(fieldNumber, parts);
    } else {
      reader.skip(wireType, fieldNumber, MAX_GROUP_DEPTH);
    }
  }

  #missing(name: Name): never {
    throw new RowlaneError("ERR_PROTOCOL", `The peer's ${this.#subject} lacks the required field ${name}`);
  }
}
