import { crc32 } from "@node-rs/crc32";
import { formatBytes, KIB, totalBytes } from "../../base/bytes.js";
import { assertAttached } from "../../base/detached.js";
import { quote, RowlaneError } from "../../base/errors.js";
import { type Block, OwnBuffer, type Pool } from "../memory/pool.js";
import { OwnRegion } from "../memory/region.js";
import { MAX_INLINE_BYTES, MAX_SECTIONS, type Section } from "./frames.js";
import type { PeerMessage } from "./message.js";

/** From this size on, a section is worth a route of its own. */
const LARGE_SECTION_BYTES = 4 * KIB;
const SHAPE = "A message is { meta, sections }, where sections is a list of typed arrays";

function bytesOfSection(section: unknown): Uint8Array {
  if (section instanceof OwnBuffer && section.released) {
    throw new RowlaneError("ERR_REGION_RELEASED", "The message buffer has been released");
  }
  const view = section instanceof OwnBuffer ? section.bytes : section;
  if (!ArrayBuffer.isView(view)) throw new RowlaneError("ERR_INVALID_ARGUMENT", SHAPE);
  assertAttached(view);
  OwnRegion.locate(view)?.region.assertUsable();
  // Of fixed length: should its buffer shrink, it turns empty, which is noticed.
  return new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
}

/** Checks a message from the user, and returns its sections as bytes. */
export function sectionsOf(message: PeerMessage, maxMessageBytes: number): Uint8Array[] {
  if (typeof message !== "object" || message === null || ArrayBuffer.isView(message)) {
    throw new RowlaneError("ERR_INVALID_ARGUMENT", SHAPE);
  }
  const { meta: _, sections: given = [], ...rest } = message;
  const [stray] = Object.keys(rest);
  if (stray !== undefined)
    throw new RowlaneError("ERR_INVALID_ARGUMENT", `${SHAPE}; it has no ${quote(stray)}`);
  if (!Array.isArray(given)) throw new RowlaneError("ERR_INVALID_ARGUMENT", SHAPE);
  const sections = Array.from(given, bytesOfSection);
  const messageBytes = totalBytes(sections);
  if (messageBytes > maxMessageBytes || sections.length > MAX_SECTIONS) {
    const limits = `${formatBytes(maxMessageBytes)} in ${MAX_SECTIONS} sections`;
    throw new RowlaneError(
      "ERR_MESSAGE_TOO_LARGE",
      `A message of ${messageBytes} bytes in ${sections.length} sections is past the limit of ${limits}`,
    );
  }
  return sections;
}

/** Releases the buffers that a message hands over, even if it is malformed. The outbox has its own holds. */
export function releaseBuffers(message: PeerMessage): void {
  if (!Array.isArray(message?.sections)) return;
  for (const section of message.sections) if (section instanceof OwnBuffer) section.release();
}

export interface Routed {
  sections: Section[];
  inline: Uint8Array[];
  data: Uint8Array[];
  /** Held until the receiver has pulled them. */
  blocks: Block[];
  copiedBytes: number;
}

/**
 * Small sections go inline. Where the receiver can pull, a large one is pulled from the pool, copied
 * there first unless it was built there. What the pool has no room for takes the data socket.
 */
export function routeSections(sections: readonly Uint8Array[], pool: Pool, checksums: boolean): Routed {
  const routed: Routed = { sections: [], inline: [], data: [], blocks: [], copiedBytes: 0 };
  let inlineRoomBytes = MAX_INLINE_BYTES;
  for (const bytes of sections) {
    const { length } = bytes;
    const crc = checksums && length > 0 ? crc32(bytes) : undefined;
    if (length < LARGE_SECTION_BYTES && length <= inlineRoomBytes) {
      inlineRoomBytes -= length;
      routed.inline.push(bytes);
      routed.sections.push({ route: "inline", length, crc });
      continue;
    }
    const inPool = pool.holdAround(bytes);
    const block = inPool?.block ?? pool.take(length);
    if (!block) {
      routed.data.push(bytes);
      routed.sections.push({ route: "data", length, crc });
      continue;
    }
    if (!inPool) {
      block.bytes.set(bytes);
      routed.copiedBytes += length;
    }
    routed.blocks.push(block);
    routed.sections.push({
      route: "pulled",
      length,
      crc,
      grant: pool.grantId,
      offset: inPool?.offset ?? block.offset,
    });
  }
  return routed;
}
