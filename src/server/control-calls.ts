import type { z } from "zod";
import { validate } from "../base/validate.js";
import { CONTROL, type ControlName, type ControlReply, type ControlRequest } from "../protocol/control.js";
import { dropTables, loadRows, publishTables, sealTables, stageTable } from "../store/catalog.js";
import { NO_BODY } from "../store/store.js";
import type { Handler } from "../transport/messages/message.js";
import type { Freezes } from "./freezes.js";
import type { Shard } from "./shard.js";

type Reply<Name extends ControlName> = ControlReply<Name> & { section?: Uint8Array };
type Calls = {
  [Name in ControlName]: (
    request: ControlRequest<Name>,
    section: Uint8Array,
  ) => Reply<Name> | Promise<Reply<Name>> | undefined;
};

const READ_ONLY = new Set<ControlName>(["hello", "list", "freeze", "read", "thaw"]);

export interface Session {
  freezes: Freezes;
  /** The client has said who it is. */
  identify(writer: number): void;
}

function callsOf(shard: Shard, { freezes, identify }: Session): Calls {
  const { store, runs } = shard;
  const { state } = store;
  return {
    hello: ({ writer, seen }) => {
      identify(writer);
      const lostWrites = seen !== undefined && state.hasLost(seen.boot, seen.version);
      return {
        ...shard.identity,
        peers: shard.peers().map((peer) => peer ?? null),
        boot: store.bootId,
        lostWrites,
      };
    },
    list: (request) => ({
      tables: [...state.tables.values()]
        .filter((table) => (request.name ?? table.name) === table.name)
        .map((table) => ({
          id: table.id,
          name: table.name,
          spec: table.spec,
          stage: table.stage,
          rows: table.rows,
          bytes: table.bytes(),
        })),
    }),
    drop: ({ tables }) => void dropTables(store, tables),
    stage: ({ id, name, spec }) => void stageTable(store, id, name, spec),
    load: ({ table, rows, columns }, batch) => void loadRows(store, table, rows, columns, batch),
    seal: ({ tables }) => void sealTables(store, tables),
    publish: ({ tables, ifExists }) => void publishTables(store, tables, ifExists),
    freeze: ({ freeze, tables, withState }) => ({
      rows: freezes.freeze(
        freeze,
        tables.map((id) => state.table(id)),
        withState,
      ),
      runs: [...state.runs.values()]
        .filter(({ status }) => status !== "failed")
        .map(({ id, committed }) => ({ runId: id, step: committed })),
    }),
    read: ({ freeze, index }) => {
      const { rows, batch } = freezes.read(freeze, index);
      return { rows, section: batch };
    },
    thaw: ({ freeze }) => void freezes.thaw(freeze),
    awaitStep: async ({ runId, rank, step }) => ({ committed: await runs.awaitStep(runId, rank, step) }),
  };
}

/** A message handler for each control call. A change is reported only once it is durable. */
export function controlHandlers(shard: Shard, session: Session): [ControlName, Handler][] {
  const calls = callsOf(shard, session);
  const handlerFor =
    <Name extends ControlName>(name: Name): Handler =>
    async ({ meta, sections }) => {
      const schema: z.ZodType = CONTROL[name].request;
      const request = validate(schema, meta, "ERR_BAD_REQUEST", `${name} call`) as ControlRequest<Name>;
      const { section, ...reply }: { section?: Uint8Array } =
        (await calls[name](request, sections[0] ?? NO_BODY)) ?? {};
      // A disk that has failed must not stop clients from connecting and reading.
      if (!READ_ONLY.has(name)) await shard.store.durable();
      return { meta: { version: shard.store.durableVersion, reply }, sections: section && [section] };
    };
  return (Object.keys(CONTROL) as ControlName[]).map((name) => [name, handlerFor(name)]);
}
