// Seeded randomness. ROWLANE_TEST_SEED replaces every test's own seed, to explore or to replay.
import { createCipheriv, createHash } from "node:crypto";

const BLOCK_BYTES = 4096;

/** A repeatable stream: AES in counter mode, which also fills large buffers quickly. */
export function seededRandom(defaultSeed) {
  const seed = process.env.ROWLANE_TEST_SEED ?? defaultSeed;
  const key = createHash("md5").update(String(seed)).digest();
  const cipher = createCipheriv("aes-128-ctr", key, Buffer.alloc(16));
  const bytes = (byteLength) => cipher.update(Buffer.alloc(byteLength));
  let block = bytes(BLOCK_BYTES);
  let at = 0;

  function uint32() {
    if (at === BLOCK_BYTES) {
      block = bytes(BLOCK_BYTES);
      at = 0;
    }
    at += 4;
    return block.readUInt32LE(at - 4);
  }

  /** From 0 up to, but not including, 1. */
  const float = () => uint32() / 2 ** 32;
  /** Both ends are included. */
  const int = (min, max) => min + Math.floor(float() * (max - min + 1));
  const pick = (items) => items[int(0, items.length - 1)];

  function shuffle(items) {
    const shuffled = [...items];
    for (let last = shuffled.length - 1; last > 0; last--) {
      const other = int(0, last);
      [shuffled[last], shuffled[other]] = [shuffled[other], shuffled[last]];
    }
    return shuffled;
  }

  return { seed, bytes, uint32, float, int, pick, shuffle };
}
