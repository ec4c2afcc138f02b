import { transportConformance } from "./conformance.js";
import { MIB } from "./support/pair.js";

const maxMessageBytes = process.env.ROWLANE_SANITIZED === "1" ? 72 * MIB : 256 * MIB;

for (const transport of ["shm", "tcp"]) {
  transportConformance({ name: transport, connectOptions: { transport }, maxMessageBytes });
}
