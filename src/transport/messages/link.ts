import type { Logger } from "../../base/logger.js";
import type { Fabric } from "../fabrics/fabric.js";
import type { Grants } from "../memory/grants.js";
import type { Pool } from "../memory/pool.js";
import type { Stream } from "../sockets/stream.js";
import type { Transfers } from "../transfer/transfers.js";
import type { Route } from "./frames.js";

export type BytesByRoute = Record<Route, number>;

/** The parts of a connection that messages travel on. */
export interface MessageLink {
  readonly control: Stream;
  readonly data: Stream;
  readonly fabric: Fabric;
  readonly transfers: Transfers;
  readonly grants: Grants;
  readonly pool: Pool;
  readonly checksums: boolean;
  readonly maxMessageBytes: number;
  readonly logger: Logger;
}
