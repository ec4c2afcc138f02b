import { KIB } from "../../../base/bytes.js";
import { OwnRegion } from "../../memory/region.js";
import type { Endpoint } from "./endpoint.js";
import { memlockShareBytes } from "./memlock.js";
import { ACCESS, type Registration } from "./verbs.js";

const STAGING_BLOCKS = 8;
const MIN_BLOCK_BYTES = 4 * KIB;
const MAX_BLOCK_BYTES = 256 * KIB;
const MAX_REGISTERED_REGIONS = 256;

/**
 * The local memory that a device may use. A region is registered once and used in place. Other arrays
 * belong to the garbage collector, and they, and regions past the memlock limit, are copied through staging.
 */
export class LocalRegistrations {
  readonly blockBytes: number;
  readonly staging: Uint8Array;
  readonly stagingRegistration: Registration;
  /** Offsets into `staging`. */
  readonly freeBlocks: number[];
  readonly #endpoint: Endpoint;
  readonly #stagingRegion: OwnRegion;
  readonly #regions = new Map<OwnRegion, { registration: Registration | undefined; forget(): void }>();

  constructor(endpoint: Endpoint) {
    this.#endpoint = endpoint;
    const affordable = 2 ** Math.floor(Math.log2(memlockShareBytes() / 2 / STAGING_BLOCKS));
    const largest = Math.min(MAX_BLOCK_BYTES, endpoint.path.port.maxMessageBytes);
    this.blockBytes = Math.max(MIN_BLOCK_BYTES, Math.min(affordable, largest));
    this.freeBlocks = Array.from({ length: STAGING_BLOCKS }, (_, index) => index * this.blockBytes);
    this.#stagingRegion = new OwnRegion(STAGING_BLOCKS * this.blockBytes);
    this.staging = this.#stagingRegion.view(Uint8Array);
    try {
      this.stagingRegistration = endpoint.register(this.#stagingRegion, ACCESS.localWrite);
    } catch (error) {
      this.#stagingRegion.release();
      throw error;
    }
  }

  /** Undefined if the region has to go through staging. */
  of(region: OwnRegion): Registration | undefined {
    const known = this.#regions.get(region);
    if (known || this.#regions.size >= MAX_REGISTERED_REGIONS) return known?.registration;
    const registration = this.#tryRegistering(region);
    const forget = (): void => {
      this.#regions.delete(region);
      region.onDiscard.delete(forget);
      if (registration) this.#endpoint.resources.destroy(registration.handle);
    };
    this.#regions.set(region, { registration, forget });
    region.onDiscard.add(forget);
    return registration;
  }

  close(): void {
    for (const { forget } of this.#regions.values()) forget();
    this.#stagingRegion.release();
  }

  #tryRegistering(region: OwnRegion): Registration | undefined {
    // Grants cannot do without locked memory, so a mere saving of a copy leaves them most of it.
    if (region.byteLength > 2 * memlockShareBytes()) return undefined;
    try {
      return this.#endpoint.register(region, ACCESS.localWrite);
    } catch {
      return undefined; // Already logged, and staging does the same job.
    }
  }
}
