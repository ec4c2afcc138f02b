// One boot and one process for every suite, since both are slow to emulate. Each file also runs alone.
import "./negotiation.js";
import "./brpc.js";
import "./protection.js";
import "./ece.js";
import "./faults.js";
import "./conformance.js";
