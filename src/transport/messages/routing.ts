import { crc32 } from "node:zlib";
import { bytesOf, formatBytes, KIB } from "../../base/bytes.js";
import { quote, RowlaneError } from "../../base/errors.js";
import type { Block, Pool } from "../memory/pool.js";
import { OwnRegion } from "../memory/region.js";
import { MAX_INLINE_BYTES, MAX_SECTIONS, type Section } from "./frames.js";
import type { OutgoingMessage } from "./message.js";

/** From this size on, a section is worth a route of its own. */
const LARGE_SECTION_BYTES = 4 * KIB;

/** Checks a message from the user, and returns its sections as bytes. */
export function sectionsOf(message: OutgoingMessage, maxMessageBytes: number): Uint8Array[] {
  const shape = "A message is { meta, sections }, where sections is a list of typed arrays";
  if (typeof message !== "object" || message === null || ArrayBuffer.isView(message)) {
    throw new RowlaneError("ERR_INVALID_ARGUMENT", shape);
  }
  const { meta: _, sections = [], ...rest } = message;
  const [stray] = Object.keys(rest);
  if (stray !== undefined)
    throw new RowlaneError("ERR_INVALID_ARGUMENT", `${shape}; it has no ${quote(stray)}`);
  if (!Array.isArray(sections) || !Array.from(sections).every(ArrayBuffer.isView))
    throw new RowlaneError("ERR_INVALID_ARGUMENT", shape);
  for (const section of sections) OwnRegion.locate(section)?.region.assertUsable();
  const totalBytes = sections.reduce((sum, section) => sum + section.byteLength, 0);
  if (totalBytes > maxMessageBytes || sections.length > MAX_SECTIONS) {
    const limits = `${formatBytes(maxMessageBytes)} in ${MAX_SECTIONS} sections`;
    throw new RowlaneError(
      "ERR_MESSAGE_TOO_LARGE",
      `A message of ${totalBytes} bytes in ${sections.length} sections is past the limit of ${limits}`,
    );
  }
  return sections.map(bytesOf);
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
