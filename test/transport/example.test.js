import assert from "node:assert/strict";
import { it } from "node:test";
import { startNode } from "../support/process.js";

const EXAMPLE = new URL("../../build/examples/tensor-transfer.js", import.meta.url);

for (const transport of ["shm", "tcp"]) {
  it(`the tensor example moves its tensor both ways over ${transport}, and exits`, async (t) => {
    const { code, stdout, stderr } = await startNode(t, EXAMPLE, [], {
      env: { ROWLANE_TRANSPORT: transport },
    }).exited;
    assert.deepEqual([code, stderr], [0, ""]);
    assert.deepEqual(stdout.trim().split("\n"), [
      `connected over ${transport}`,
      "written: ones, sum 1048576",
      "sent: shape 1024 x 1024, sum 2097152",
    ]);
  });
}
