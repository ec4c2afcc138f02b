// Suites share a boot and a process, since both are slow to emulate. Each file also runs alone.
import "./negotiation.js";
import "./brpc.js";
import "./ece.js";
import "./limits.js";
// Last, since it leaves a third device behind.
import "./devices.js";
