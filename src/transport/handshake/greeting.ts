// brpc's three messages: the client's hello, the server's, and the client's ACK.
import { randomBytes } from "node:crypto";
import { RowlaneError, toRowlaneError } from "../../base/errors.js";
import { Endpoint, type PeerEndpoint, RECEIVE_QUEUE_DEPTH } from "../fabrics/rdma/endpoint.js";
import { packAddress, unpackAddress } from "../fabrics/rdma/packed-address.js";
import type { QueuePair } from "../fabrics/rdma/verbs.js";
import type { TransportSettings } from "../settings.js";
import type { OpenSocket } from "../sockets/connect.js";
import type { Stream } from "../sockets/stream.js";
import {
  ACK_BYTES,
  decodeAck,
  type Ece,
  encodeAck,
  encodeHello,
  type Hello,
  type HelloExtension,
  NONCE_BYTES,
  parseHello,
  REFUSAL,
  V2_REFUSAL,
  whyUnusable,
} from "./hello.js";
import type { Keep } from "./scope.js";

/** The ends speak the lower of their two versions, and use the capabilities that both have. */
const PROTOCOL_VERSION = 1;
const CAPABILITIES = 0;
const BRPC_BLOCK_BYTES = 8160;
const BRPC_MAX_QUEUE_DEPTH = 4096;
const MAX_REFUSAL_LENGTH = 1500;

export type RdmaOutcome = { endpoint: Endpoint; peer: PeerEndpoint } | { failure: RowlaneError };

export interface Greeting {
  /** Undefined for a plain brpc peer. */
  version: number | undefined;
  rdma: RdmaOutcome;
  /** Both hellos, with their nonces: what the proofs of the token cover. */
  transcript: Uint8Array;
}

function notEnabled(): RowlaneError {
  return new RowlaneError("ERR_TRANSPORT_UNAVAILABLE", "Its transport setting leaves out rdma", {
    remedy: 'Set transport to "auto" on both ends.',
  });
}

async function readHello(
  stream: Stream,
  alreadyRead: Uint8Array,
): Promise<{ hello: Hello | "v2"; bytes: Uint8Array }> {
  for (let bytes = alreadyRead; ; ) {
    const parsed = parseHello(bytes);
    if (parsed.kind === "foreign")
      throw new RowlaneError("ERR_PROTOCOL", "The peer did not start with an RDM3 hello");
    if (parsed.kind !== "incomplete") return { hello: parsed.kind === "v3" ? parsed.hello : "v2", bytes };
    bytes = Buffer.concat([bytes, await stream.read(parsed.totalBytes - bytes.length)]);
  }
}

function ownExtension(): HelloExtension {
  return { version: PROTOCOL_VERSION, capabilities: CAPABILITIES, nonce: randomBytes(NONCE_BYTES) };
}

function offer(endpoint: Endpoint, pair: QueuePair, ece: Ece | undefined): Hello {
  const { path, settings, readDepth, packetSequence } = endpoint;
  const address = packAddress(endpoint.address);
  return {
    blockSize: BRPC_BLOCK_BYTES,
    sqSize: Math.min(settings.sendQueueDepth, BRPC_MAX_QUEUE_DEPTH),
    rqSize: RECEIVE_QUEUE_DEPTH,
    lid: path.port.lid,
    gid: path.gid.bytes,
    qpNum: pair.number,
    ece,
    extension: { ...ownExtension(), address, readDepth, serviceLevel: settings.serviceLevel, packetSequence },
  };
}

function refusal(failure: RowlaneError): Hello {
  return {
    ...REFUSAL,
    extension: { ...ownExtension(), refusal: failure.message.slice(0, MAX_REFUSAL_LENGTH) },
  };
}

function peerEndpointOf(hello: Hello, peerRole: string): PeerEndpoint {
  const { gid, lid, extension } = hello;
  const unusable = whyUnusable(hello) ?? (extension && !extension.address ? "it has no address" : undefined);
  if (unusable) {
    const reason =
      extension?.refusal?.replace(/\p{Cc}/gu, " ").replace(/\.$/, "") ??
      `its hello is unusable (${unusable})`;
    throw new RowlaneError("ERR_RDMA_UNAVAILABLE", `The ${peerRole} declined RDMA: ${reason}`, {
      remedy: `\`rowlane doctor\` on the ${peerRole}'s host says more.`,
    });
  }
  if (!extension?.address) return { gid, lid };
  const { readDepth, serviceLevel, packetSequence } = extension;
  if ((serviceLevel ?? 0) > 15 || (packetSequence ?? 0) >= 2 ** 24) {
    throw new RowlaneError(
      "ERR_PROTOCOL",
      "The peer's service level or packet sequence number is out of range",
    );
  }
  return { gid, lid, address: unpackAddress(extension.address), readDepth, serviceLevel, packetSequence };
}

function commonVersion({ extension }: Hello): number | undefined {
  if (extension?.version === 0)
    throw new RowlaneError("ERR_INCOMPATIBLE_PEER", "The peer speaks protocol version 0");
  return extension && Math.min(extension.version, PROTOCOL_VERSION);
}

export async function greetServer(
  { stream, localIp }: OpenSocket,
  settings: TransportSettings,
  keep: Keep,
): Promise<Greeting> {
  let endpoint: Endpoint | undefined;
  let pair: QueuePair | undefined;
  let failure: RowlaneError | undefined;
  let hello: Hello;
  try {
    if (!settings.transports.includes("rdma")) throw notEnabled();
    endpoint = keep(new Endpoint(settings.rdma, localIp, undefined, settings.logger));
    pair = endpoint.addPair();
    hello = offer(endpoint, pair, endpoint.queryEce(pair));
  } catch (error) {
    failure = toRowlaneError(error);
    hello = refusal(failure);
  }
  const sent = encodeHello(hello);
  stream.write([sent]);

  const { hello: reply, bytes } = await readHello(stream, new Uint8Array(0));
  if (reply === "v2") throw new RowlaneError("ERR_PROTOCOL", "The server answered a v3 hello with a v2 one");
  let rdma: RdmaOutcome;
  try {
    if (!endpoint || !pair || failure) throw failure;
    const peer = peerEndpointOf(reply, "server");
    await endpoint.connect(pair, reply.qpNum, peer, hello.ece && reply.ece);
    rdma = { endpoint, peer };
  } catch (error) {
    endpoint?.close();
    rdma = { failure: toRowlaneError(error) };
  }
  stream.write([encodeAck("endpoint" in rdma)]);
  return { version: commonVersion(reply), rdma, transcript: Buffer.concat([sent, bytes]) };
}

async function answer(
  hello: Hello,
  localIp: string,
  settings: TransportSettings,
  keep: Keep,
): Promise<{ rdma: RdmaOutcome; reply: Hello }> {
  let endpoint: Endpoint | undefined;
  try {
    if (!settings.transports.includes("rdma")) throw notEnabled();
    if (settings.token !== undefined && !hello.extension) throw plainPeerRefused();
    const peer = peerEndpointOf(hello, "client");
    endpoint = keep(new Endpoint(settings.rdma, localIp, peer.address, settings.logger));
    const pair = endpoint.addPair();
    return {
      rdma: { endpoint, peer },
      reply: offer(endpoint, pair, await endpoint.accept(pair, hello.qpNum, peer, hello.ece)),
    };
  } catch (error) {
    endpoint?.close();
    const failure = toRowlaneError(error);
    return { rdma: { failure }, reply: refusal(failure) };
  }
}

function plainPeerRefused(): RowlaneError {
  return new RowlaneError("ERR_AUTHENTICATION", "A plain brpc client cannot prove the token");
}

export async function greetClient(
  { stream, localIp }: OpenSocket,
  magic: Uint8Array,
  settings: TransportSettings,
  keep: Keep,
): Promise<Greeting> {
  const { hello, bytes } = await readHello(stream, magic);
  let rdma: RdmaOutcome = {
    failure: new RowlaneError("ERR_INCOMPATIBLE_PEER", "The client sent a v2 hello"),
  };
  let sent = V2_REFUSAL;
  if (hello !== "v2") {
    const answered = await answer(hello, localIp, settings, keep);
    rdma = answered.rdma;
    sent = encodeHello(hello.extension ? answered.reply : { ...answered.reply, extension: undefined });
  }
  stream.write([sent]);

  const usesRdma = decodeAck(await stream.read(ACK_BYTES));
  if (usesRdma && "failure" in rdma)
    throw new RowlaneError("ERR_PROTOCOL", "The client chose RDMA after a refusal");
  if (!usesRdma && "endpoint" in rdma) {
    rdma.endpoint.close();
    rdma = {
      failure: new RowlaneError("ERR_RDMA_UNAVAILABLE", "The client could not connect its queue pair"),
    };
  }
  const version = hello === "v2" ? undefined : commonVersion(hello);
  if (version === undefined && settings.token !== undefined) throw plainPeerRefused();
  return { version, rdma, transcript: Buffer.concat([bytes, sent]) };
}
