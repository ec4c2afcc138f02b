import "./protection.js";
import "./faults.js";
import "./conformance.js";
