// Reads work on the slots in place: the native loops take each key once, and no key can do harm.
import { KIB } from "../base/bytes.js";
import { RowlaneError } from "../base/errors.js";
import { core } from "../base/native.js";
import { FLAG } from "../protocol/ops.js";
import { badRequest } from "../protocol/payloads.js";
import { FLOAT_BYTES, KEY_BYTES } from "../protocol/table-spec.js";
import type { ServedRequest } from "../transport/slots/slot-server.js";
import { checkDim, tableOf } from "./request-table.js";
import type { Shard } from "./shard.js";

const BAG_BYTES = 4;
/** From here on, an answer for another core is written faster past the cache than through it. */
const STREAMED_BYTES = 128 * KIB;

function checkSizes({ descriptor }: ServedRequest, payloadBytes: number, responseBytes: number): void {
  if (descriptor.payloadBytes !== payloadBytes || descriptor.payloadOffset % KEY_BYTES !== 0) {
    throw badRequest(`The payload is not ${payloadBytes} aligned bytes, as its key count implies`);
  }
  if (responseBytes > descriptor.responseBytes) {
    throw new RowlaneError(
      "ERR_MESSAGE_TOO_LARGE",
      `The answer takes ${responseBytes} bytes, not ${descriptor.responseBytes}`,
      {
        remedy: "Ask for fewer rows at a time.",
      },
    );
  }
}

export function serveGet({ store, counters }: Shard, request: ServedRequest): number {
  const { descriptor, requests, responses } = request;
  const { keyCount, flags } = descriptor;
  const table = tableOf(store.state, descriptor);
  checkDim(table, descriptor.embeddingDim);
  if ((flags & (FLAG.direct | FLAG.fallbackCopy)) === FLAG.direct && !request.wire.sharesMemory) {
    throw badRequest("A direct GET needs shared memory, or else the fallback-copy flag");
  }
  const flagsFound = flags & FLAG.found ? 1 : 0;
  const responseBytes = keyCount * (table.dim * FLOAT_BYTES + flagsFound);
  checkSizes(request, keyCount * KEY_BYTES, responseBytes);
  const zeros = flags & FLAG.initMissing ? 0 : 1;
  counters.misses += core().tableGet(
    table.handle,
    keyCount,
    requests.bytes,
    request.payloadAt,
    zeros,
    flagsFound,
    request.wire.crossesCores && responseBytes >= STREAMED_BYTES ? 1 : 0,
    responses.bytes,
    request.at,
  );
  return responseBytes;
}

/** The payload is the keys, each key's bag, and maybe its weight. `argument` counts the bags. */
export function servePool({ store, counters }: Shard, request: ServedRequest): number {
  const { descriptor, requests, responses, payloadAt } = request;
  const { keyCount, flags, argument: bagCount } = descriptor;
  const table = tableOf(store.state, descriptor);
  checkDim(table, descriptor.embeddingDim);
  if (bagCount === 0 || keyCount === 0) throw badRequest("A pool has no keys or no bags");
  const isWeighted = (flags & FLAG.weighted) !== 0;
  const responseBytes = bagCount * table.dim * FLOAT_BYTES;
  checkSizes(request, keyCount * (KEY_BYTES + BAG_BYTES + (isWeighted ? FLOAT_BYTES : 0)), responseBytes);
  const bags = requests.bytes.subarray(payloadAt + keyCount * KEY_BYTES);
  const weights = isWeighted ? bags.subarray(keyCount * BAG_BYTES) : null;
  const zeros = flags & FLAG.initMissing ? 0 : 1;
  counters.misses += core().tablePool(
    table.handle,
    keyCount,
    requests.bytes,
    payloadAt,
    bags,
    weights,
    zeros,
    bagCount,
    responses.bytes,
    request.at,
  );
  return responseBytes;
}
