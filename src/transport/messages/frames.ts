import { crc32 } from "@node-rs/crc32";
import { z } from "zod";
import { dataViewOf, KIB, MIB, totalBytes } from "../../base/bytes.js";
import { RowlaneError, toRowlaneError } from "../../base/errors.js";
import { layout } from "../../base/layout.js";
import { validateJson } from "../../base/validate.js";
import { wireErrorSchema } from "../../base/wire-error.js";
import { memoryKeySchema } from "../fabrics/fabric.js";
import { MAX_MESSAGE_BYTES } from "../settings.js";
import type { Stream } from "../sockets/stream.js";

export const MAX_JSON_BYTES = 4 * MIB;
export const MAX_INLINE_BYTES = 64 * KIB;
export const MAX_SECTIONS = 1024;
export const MAX_NAME_LENGTH = 256;

const WINDOW_MESSAGES = 256;
const WINDOW_BYTES = 64 * MIB;

/** Whether a sender may add to what the receiver has yet to handle. One message alone may be of any size. */
export function fitsWindow(heldMessages: number, heldBytes: number, costBytes: number): boolean {
  return (
    heldMessages < WINDOW_MESSAGES &&
    (heldBytes === 0 || costBytes === 0 || heldBytes + costBytes <= WINDOW_BYTES)
  );
}

/** Followed by the JSON, then the inline sections, which have checksums of their own. */
const header = layout({ jsonBytes: 4, inlineBytes: 4, jsonCrc: 4, headerCrc: 4 });
const AT = header.offsets;

export const noticeTagSchema = z.union([z.number(), z.string().max(256)], "expected a number or a string");

const id = z.int().min(1);
const sectionFields = { length: z.int().min(0).max(MAX_MESSAGE_BYTES), crc: z.uint32().optional() };
const sectionSchema = z.discriminatedUnion("route", [
  z.object({ route: z.enum(["inline", "data"]), ...sectionFields }),
  z.object({ route: z.literal("pulled"), grant: id, offset: z.int().min(0), ...sectionFields }),
]);
const messageSchema = z.object({
  kind: z.literal("message"),
  id,
  type: z.enum(["send", "call", "reply", "notice"]),
  name: z.string().max(MAX_NAME_LENGTH).optional(),
  replyTo: id.optional(),
  error: wireErrorSchema.optional(),
  meta: z.unknown().optional(),
  sections: z.array(sectionSchema).max(MAX_SECTIONS),
});
const frameSchema = z.discriminatedUnion("kind", [
  messageSchema,
  // The message's bytes have landed. Unless it is `held`, its share of the window is free too.
  z.object({ kind: z.literal("ack"), id, held: z.boolean().optional(), error: wireErrorSchema.optional() }),
  z.object({ kind: z.literal("credit"), id }),
  z.object({ kind: z.literal("grant"), key: memoryKeySchema }),
  z.object({ kind: z.literal("revoke"), id }),
  z.object({ kind: z.literal("close"), error: wireErrorSchema.optional() }),
  z.object({
    kind: z.literal("step"),
    name: z.string(),
    value: z.unknown().optional(),
    error: wireErrorSchema.optional(),
  }),
]);

export type Frame = z.output<typeof frameSchema>;
export type MessageFrame = z.output<typeof messageSchema>;
export type Section = z.output<typeof sectionSchema>;
export type Route = Section["route"];

/** What a message takes from the window, reckoned alike on both ends. */
export function windowCost({ sections }: MessageFrame): number {
  return sections.reduce((sum, { length }) => sum + length, 0);
}

/** The whole frame, in memory of its own. */
export function encodeFrame(frame: Frame, inline: readonly Uint8Array[] = []): Uint8Array {
  let json: string;
  try {
    json = JSON.stringify(frame);
  } catch (error) {
    throw toRowlaneError(error, "ERR_INVALID_ARGUMENT", "A message's meta must be JSON");
  }
  const jsonBytes = Buffer.byteLength(json);
  if (jsonBytes > MAX_JSON_BYTES) {
    throw new RowlaneError(
      "ERR_MESSAGE_TOO_LARGE",
      `A message's meta takes ${jsonBytes} bytes of the ${MAX_JSON_BYTES} allowed`,
      {
        remedy: "Put bulk data in a section.",
      },
    );
  }
  const inlineBytes = totalBytes(inline);
  const bytes = Buffer.allocUnsafe(header.sizeBytes + jsonBytes + inlineBytes);
  let at = header.sizeBytes + bytes.write(json, header.sizeBytes);
  bytes.writeUInt32LE(jsonBytes, AT.jsonBytes);
  bytes.writeUInt32LE(inlineBytes, AT.inlineBytes);
  bytes.writeUInt32LE(crc32(bytes.subarray(header.sizeBytes, at)), AT.jsonCrc);
  bytes.writeUInt32LE(crc32(bytes.subarray(0, AT.headerCrc)), AT.headerCrc);
  for (const section of inline) {
    bytes.set(section, at);
    at += section.length;
  }
  return bytes;
}

function checkCrc(bytes: Uint8Array, expected: number): void {
  if (crc32(bytes) === expected) return;
  throw new RowlaneError("ERR_CHECKSUM", "A control frame was damaged on its way", {
    remedy: "Check the network between the two hosts.",
  });
}

/** Reads the next frame. A bad one fails the stream. */
export function expectFrame(
  stream: Stream,
  maxJsonBytes: number,
  then: (frame: Frame, inline: Uint8Array) => void,
): void {
  const head = Buffer.allocUnsafe(header.sizeBytes);
  stream.expect(head, 0, head.length, () => {
    const view = dataViewOf(head);
    checkCrc(head.subarray(0, AT.headerCrc), view.getUint32(AT.headerCrc, true));
    const jsonBytes = view.getUint32(AT.jsonBytes, true);
    const inlineBytes = view.getUint32(AT.inlineBytes, true);
    if (jsonBytes > maxJsonBytes || inlineBytes > MAX_INLINE_BYTES) {
      throw new RowlaneError("ERR_PROTOCOL", "The peer sent an oversized control frame");
    }
    const body = Buffer.allocUnsafe(jsonBytes + inlineBytes);
    stream.expect(body, 0, body.length, () => {
      const json = body.subarray(0, jsonBytes);
      checkCrc(json, view.getUint32(AT.jsonCrc, true));
      then(validateJson(frameSchema, json, "ERR_PROTOCOL", "control frame"), body.subarray(jsonBytes));
    });
  });
}
