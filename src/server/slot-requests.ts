import { RowlaneError, toRowlaneError } from "../base/errors.js";
import { OP } from "../protocol/ops.js";
import { badRequest } from "../protocol/payloads.js";
import { FLAG_EXTENDED, STATUS } from "../transport/slots/records.js";
import type { ServedRequest } from "../transport/slots/slot-server.js";
import { finishRequest, startRequest } from "./counters.js";
import { serveGet, servePool } from "./reads.js";
import type { Shard } from "./shard.js";
import { serveCommit, serveInitTable, serveWrite } from "./writes.js";

const STATUS_BY_CODE: Partial<Record<RowlaneError["code"], number>> = {
  ERR_BAD_REQUEST: STATUS.invalidPayload,
  ERR_WRONG_SHARD: STATUS.wrongShard,
  ERR_MESSAGE_TOO_LARGE: STATUS.batchTooLarge,
  ERR_LENGTH_MISMATCH: STATUS.valueSizeMismatch,
};

/** Writes the answer's payload, and returns its length. */
function run(shard: Shard, request: ServedRequest): number {
  const { op, shardId } = request.descriptor;
  if (shardId !== shard.identity.shard) {
    throw new RowlaneError(
      "ERR_WRONG_SHARD",
      `A request for shard ${shardId} reached shard ${shard.identity.shard}`,
    );
  }
  switch (op) {
    case OP.get:
      return serveGet(shard, request);
    case OP.pool:
      return servePool(shard, request);
    case OP.put:
    case OP.update:
    case OP.updateFlat:
    case OP.delete:
      return serveWrite(shard, request);
    case OP.initTable:
      return serveInitTable(shard, request);
    case OP.gradientCommit:
      return serveCommit(shard, request);
    default:
      throw badRequest(`Op ${op} is unknown`);
  }
}

function stamp({ store }: Shard, { descriptor, status }: ServedRequest): void {
  status.version = descriptor.flags & FLAG_EXTENDED ? store.durableVersion : 0;
}

function refuse(shard: Shard, request: ServedRequest, thrown: unknown): void {
  const error = toRowlaneError(thrown);
  shard.counters.of(request.descriptor.op).errors++;
  if (error.code === "ERR_INTERNAL") shard.logger.error({ err: error }, "a request failed");
  stamp(shard, request);
  request.refuse(STATUS_BY_CODE[error.code] ?? STATUS.failed, error);
}

/** Answers a read at once, and a write as soon as it is as durable as was asked for. */
export function serveRequest(shard: Shard, request: ServedRequest): void {
  const { op, keyCount } = request.descriptor;
  const stats = shard.counters.of(op);
  const startMs = startRequest(stats);
  let responseBytes: number;
  try {
    responseBytes = run(shard, request);
  } catch (error) {
    refuse(shard, request, error);
    return;
  }
  stats.rows += keyCount;
  if (op === OP.get || op === OP.pool) {
    stamp(shard, request);
    request.answer(responseBytes);
    finishRequest(stats, startMs);
    return;
  }
  shard.store.whenDurable((error) => {
    if (error) return refuse(shard, request, error);
    stamp(shard, request);
    request.answer(responseBytes);
    finishRequest(stats, startMs);
  });
}
