// grpc-js at its leanest: raw bytes both ways, no protobuf, and Rowlane's own store behind it.
import { promisify } from "node:util";
import { Client, credentials, Server, ServerCredentials, type sendUnaryData } from "@grpc/grpc-js";
import { open } from "rowlane";
import type { Reader } from "../contestants.js";
import type { Stage } from "../processes.js";
import { fill, type Workload } from "../workload.js";

const PATH = "/rows.Rows/Get";
const OPTIONS = { "grpc.max_receive_message_length": -1, "grpc-node.flow_control_window": 16 << 20 };
const asIs = (bytes: Buffer): Buffer => bytes;

/** Returns its address. */
export async function serveGrpc(workload: Workload): Promise<string> {
  const table = await (await open()).createTable("rows", { dim: workload.dim });
  await fill(table, workload);
  const server = new Server(OPTIONS);
  const get = async ({ request }: { request: Buffer }, reply: sendUnaryData<Buffer>): Promise<void> => {
    const { values } = await table.get(new BigUint64Array(new Uint8Array(request).buffer));
    reply(null, Buffer.from(values.buffer));
  };
  server.register(PATH, get, asIs, asIs, "unary");
  const port = await promisify(server.bindAsync.bind(server))(
    "127.0.0.1:0",
    ServerCredentials.createInsecure(),
  );
  return `127.0.0.1:${port}`;
}

export async function startGrpc(stage: Stage, workload: Workload): Promise<Reader> {
  const address = await stage.worker().call("serveGrpc", workload);
  const client = stage.own(
    new Client(address, credentials.createInsecure(), { ...OPTIONS, "grpc.enable_http_proxy": 0 }),
  );
  return (keys) => {
    const request = Buffer.from(keys.buffer, keys.byteOffset, keys.byteLength);
    return (into) =>
      new Promise((resolve, reject) => {
        client.makeUnaryRequest(PATH, asIs, asIs, request, (error, reply) => {
          if (reply) resolve(reply.copy(new Uint8Array(into.buffer)));
          else reject(error);
        });
      });
  };
}
