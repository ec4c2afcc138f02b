import { RowlaneError, toRowlaneError } from "../../base/errors.js";
import {
  type Fabric,
  MAX_GRANTS,
  type MemoryKey,
  type RemoteMemory,
  revokedError,
} from "../fabrics/fabric.js";
import type { OwnRegion } from "./region.js";

export type Access = "read" | "readwrite";

/** Names a grant to the peer it was made to. Plain JSON, and no secret: keys travel apart from it. */
export interface RegionDescriptor {
  connection: string;
  id: number;
  byteLength: number;
  access: Access;
}

export interface Grant extends Disposable {
  readonly descriptor: RegionDescriptor;
  revoke(): void;
}

export type GrantNews = { kind: "grant"; key: MemoryKey } | { kind: "revoke"; id: number };

/** What this side has granted on one connection, and what it has been granted. */
export class Grants {
  readonly #fabric: Fabric;
  readonly #names: { own: string; peer: string };
  readonly #announce: (news: GrantNews) => void;
  readonly #given = new Set<() => void>();
  readonly #received = new Map<number, RemoteMemory | Promise<RemoteMemory>>();

  constructor(fabric: Fabric, names: { own: string; peer: string }, announce: (news: GrantNews) => void) {
    this.#fabric = fabric;
    this.#names = names;
    this.#announce = announce;
  }

  grant(region: OwnRegion, access: Access): Grant {
    region.assertUsable();
    const exposure = this.#fabric.expose(region, access === "readwrite");
    const { id, byteLength } = exposure.key;
    const revoke = (): void => {
      if (!this.#given.delete(revoke)) return;
      region.onRelease.delete(revoke);
      exposure.revoke();
      this.#announce({ kind: "revoke", id });
    };
    this.#given.add(revoke);
    region.onRelease.add(revoke);
    this.#announce({ kind: "grant", key: exposure.key });
    return {
      descriptor: { connection: this.#names.own, id, byteLength, access },
      revoke,
      [Symbol.dispose]: revoke,
    };
  }

  onNews(news: GrantNews): void {
    if (news.kind === "revoke") {
      this.#forget(news.id);
      return;
    }
    const { id } = news.key;
    if (this.#received.has(id) || this.#received.size >= MAX_GRANTS) {
      throw new RowlaneError("ERR_PROTOCOL", "The peer announced a grant twice, or too many");
    }
    const attaching = this.#fabric.attach(news.key).catch((error) => {
      throw toRowlaneError(error, "ERR_SYSTEM", "Cannot map the peer's region");
    });
    this.#received.set(id, attaching);
    attaching.then(
      (remote) => {
        if (this.#received.get(id) === attaching) this.#received.set(id, remote);
      },
      () => {}, // Reported by the transfers that use it.
    );
  }

  resolve(descriptor: unknown): RemoteMemory | Promise<RemoteMemory> {
    const { connection, id } = (descriptor ?? {}) as Partial<RegionDescriptor>;
    if (connection !== this.#names.peer || typeof id !== "number") {
      throw new RowlaneError(
        "ERR_INVALID_ARGUMENT",
        "That is not the descriptor of a grant on this connection",
        {
          remedy:
            "Pass the `descriptor` that this peer's grant() returned; each connection needs its own grant.",
        },
      );
    }
    return this.find(id);
  }

  find(id: number): RemoteMemory | Promise<RemoteMemory> {
    const remote = this.#received.get(id);
    if (!remote) throw revokedError();
    return remote;
  }

  close(): void {
    for (const revoke of this.#given) revoke();
    for (const id of this.#received.keys()) this.#forget(id);
  }

  #forget(id: number): void {
    const remote = this.#received.get(id);
    this.#received.delete(id);
    if (remote instanceof Promise) {
      this.#fabric.cancelAttach(id);
      remote.then(
        (attached) => this.#fabric.detach(attached),
        () => {},
      );
    } else if (remote) this.#fabric.detach(remote);
  }
}
