import assert from "node:assert/strict";
import { it } from "node:test";
import { RowlaneError } from "../../../dist/transport/index.js";
import { until } from "../../support/process.js";
import { seededRandom } from "../../support/random.js";
import { assertSameBytes, closing, coded, flush, gate, KIB, regionFor } from "../support/pair.js";

const WINDOW_MESSAGES = 256;

export function messageCases({ connect }) {
  it("sends and calls in both directions, with meta and sections optional", async (t) => {
    const { client, server } = await connect(t);
    for (const [from, to] of [
      [client, server],
      [server, client],
    ]) {
      const received = [];
      to.handle("note", (message) => void received.push(message));
      to.handle("echo", async (message) => message);
      const meta = { shape: [2, 1], name: "ünï\u0000😀", nothing: null };
      await from.send("note");
      await from.send("note", { meta, sections: [Uint16Array.of(1, 2)] });
      assert.deepEqual(await from.call("echo", { meta: 0 }), { meta: 0, sections: [] });
      assert.deepEqual(await from.call("note"), { meta: undefined, sections: [] });
      assert.deepEqual(received.slice(0, 2), [
        { meta: undefined, sections: [] },
        { meta, sections: [Uint8Array.of(1, 0, 2, 0)] },
      ]);
    }
  });

  it("matches replies to calls whatever order they finish in", async (t) => {
    const { client, server } = await connect(t);
    const gates = [gate(), gate(), gate()];
    server.handle("wait", ({ meta }) => gates[meta].opened.then(() => ({ meta })));
    const calls = gates.map((_, meta) => client.call("wait", { meta }));
    for (const index of [2, 0, 1]) {
      gates[index].open();
      assert.equal((await calls[index]).meta, index);
    }
  });

  it("reports a missing or failing handler to the caller, and carries on", async (t) => {
    const { client, server } = await connect(t);
    const large = { sections: [new Uint8Array(100 * KIB)] };
    server.handle("throws", () => assert.fail("out of cheese"));
    server.handle("coded", () => Promise.reject(new RowlaneError("ERR_OUT_OF_RANGE", "No such layer")));
    server.handle("misshapen", () => ({ result: 1 }));
    server.handle("unserializable", () => ({ meta: 1n, ...large }));
    await assert.rejects(client.send("absent", large), coded("ERR_NO_HANDLER", /"absent"/));
    await assert.rejects(client.call("absent", large), coded("ERR_NO_HANDLER"));
    await assert.rejects(client.call("throws"), coded("ERR_HANDLER_FAILED", /out of cheese/));
    await assert.rejects(client.call("coded"), coded("ERR_OUT_OF_RANGE", /No such layer/));
    await assert.rejects(
      client.call("misshapen"),
      coded("ERR_INVALID_ARGUMENT", /handler for "misshapen".*"result"/),
    );
    await assert.rejects(
      client.call("unserializable"),
      coded("ERR_INVALID_ARGUMENT", /handler for "unserializable".*JSON/),
    );
    await client.send("throws");
    await flush(client, server);
    assert.deepEqual([client.stats().pool.usedBytes, server.stats().pool.usedBytes], [0, 0]);
  });

  it("refuses a malformed message before sending anything", async (t) => {
    const { client, server } = await connect(t);
    let handled = 0;
    server.handle("note", () => void handled++);
    const circular = {};
    circular.self = circular;
    const messages = [null, 5, new Uint8Array(1), { body: 1 }, { meta: circular }, { meta: 1n }];
    const sectionLists = [new Uint8Array(1), [[1]], [new ArrayBuffer(1)], ["text"], Array(1)];
    for (const message of [...messages, ...sectionLists.map((sections) => ({ sections }))]) {
      await assert.rejects(client.send("note", message), coded("ERR_INVALID_ARGUMENT"));
    }
    await assert.rejects(client.send("n".repeat(257)), coded("ERR_INVALID_ARGUMENT"));
    await assert.rejects(client.call("note", {}, { into: [] }), coded("ERR_INVALID_OPTION"));
    await assert.rejects(client.send("note", {}, { timeout: 5 }), coded("ERR_INVALID_OPTION"));
    await assert.rejects(client.call("note", {}, { signal: AbortSignal.abort() }), coded("ERR_ABORTED"));
    await flush(client, server);
    assert.equal(handled, 0);
  });

  it("holds both directions to the lower of the two size limits", async (t) => {
    const { client, server } = await connect(t, { server: { maxMessageBytes: 10_000 } });
    assert.deepEqual([client.info.maxMessageBytes, server.info.maxMessageBytes], [10_000, 10_000]);
    const sized = (...lengths) => ({ sections: lengths.map((length) => new Uint8Array(length)) });
    server.handle("make", ({ meta = 0 }) => sized(meta));
    const tooLarge = coded("ERR_MESSAGE_TOO_LARGE");
    await assert.rejects(client.send("make", sized(5000, 5001)), tooLarge);
    await assert.rejects(client.call("make", { meta: 10_001 }), tooLarge);
    await assert.rejects(client.send("make", sized(...Array(1025).fill(0))), tooLarge);
    await assert.rejects(client.send("make", { meta: "m".repeat(4096 * KIB) }), tooLarge);
    await client.send("make", sized(5000, 5000, ...Array(1022).fill(0)));
    assert.equal((await client.call("make", { meta: 10_000 })).sections[0].length, 10_000);
  });

  it("lands sections in the buffers that the receiver chooses", async (t) => {
    const { client, server } = await connect(t);
    const random = seededRandom(6);
    const sections = [random.bytes(100), random.bytes(40 * KIB), random.bytes(40 * KIB)];
    const chosen = [new Float32Array(26), regionFor(t, 64 * KIB).view(Uint8Array, 8)];
    const announced = [];
    const into = (announcement) => {
      announced.push(announcement);
      return chosen;
    };
    server.handle("echo", (message) => message, { into });
    const forReply = new Uint8Array(40 * KIB);
    const reply = await client.call("echo", { meta: "m", sections }, { into: () => [undefined, forReply] });

    assert.deepEqual(announced, [{ meta: "m", lengths: [100, 40 * KIB, 40 * KIB] }]);
    assertSameBytes(chosen[0], Buffer.concat([sections[0], Buffer.alloc(4)]));
    assertSameBytes(chosen[1].subarray(0, 40 * KIB), sections[1]);
    assert.equal(reply.sections[1].buffer, forReply.buffer);
    assertSameBytes(Buffer.concat(reply.sections), Buffer.concat(sections));
  });

  it("drops only the message that has nowhere to land", async (t) => {
    const { client, server } = await connect(t);
    const message = { sections: [new Uint8Array(10), new Uint8Array(40 * KIB).fill(3)] };
    server.handle("short", () => {}, { into: () => [undefined, new Uint8Array(1)] });
    server.handle("throws", () => {}, { into: () => assert.fail("no room") });
    server.handle("echo", (received) => received);
    await assert.rejects(client.send("short", message), coded("ERR_INVALID_ARGUMENT", /section 1/));
    await assert.rejects(client.send("throws", message), coded("ERR_HANDLER_FAILED", /no room/));
    await assert.rejects(client.call("echo", message, { into: () => [[]] }), coded("ERR_INVALID_ARGUMENT"));
    assertSameBytes((await client.call("echo", message)).sections[1], message.sections[1]);
  });

  it("holds the sender back while handlers are unfinished, then goes on in order", async (t) => {
    const { client, server } = await connect(t);
    const { opened, open } = gate();
    const order = [];
    server.handle("slow", ({ meta }) => {
      order.push(meta);
      return opened;
    });
    const numbers = [...Array(WINDOW_MESSAGES + 20).keys()];
    const sends = numbers.map((meta) => client.send("slow", { meta }));
    await Promise.all(sends.slice(0, WINDOW_MESSAGES));
    await assert.rejects(client.send("slow", { meta: "given up" }, { timeoutMs: 20 }), coded("ERR_TIMEOUT"));
    await flush(server, client);
    assert.equal(order.length, WINDOW_MESSAGES);
    open();
    await Promise.all(sends);
    await flush(client, server);
    assert.deepEqual(order, numbers);
  });

  it("keeps a late reply out of the buffer of a call that was given up", async (t) => {
    const { client, server } = await connect(t);
    const { opened, open } = gate();
    server.handle("late", () => opened.then(() => ({ sections: [Buffer.alloc(40 * KIB, 1)] })));
    const buffer = new Uint8Array(40 * KIB);
    await assert.rejects(
      client.call("late", {}, { timeoutMs: 20, into: () => [buffer] }),
      coded("ERR_TIMEOUT"),
    );
    open();
    assertSameBytes((await client.call("late")).sections[0], Buffer.alloc(40 * KIB, 1));
    assertSameBytes(buffer, new Uint8Array(40 * KIB));
  });

  it("closes in good order: messages land, and unanswered calls fail", async (t) => {
    const { client, server } = await connect(t);
    const received = [];
    server.handle("never", ({ meta }) => {
      received.push(meta);
      return gate().opened;
    });
    const closed = Promise.all([closing(client), closing(server)]);
    const unanswered = assert.rejects(client.call("never", { meta: "call" }), coded("ERR_CLOSED"));
    await until(() => received.length === 1, "the call to arrive");
    const sending = client.send("never", { meta: "last words" });
    await client[Symbol.asyncDispose]();
    await Promise.all([sending, unanswered]);
    assert.deepEqual(await closed, [undefined, undefined]);
    assert.deepEqual(received, ["call", "last words"]);
    assert.ok(client.closed && server.closed);
    await assert.rejects(client.ping(), coded("ERR_CLOSED"));
    await assert.rejects(server.send("never"), coded("ERR_CONNECTION_LOST"));
  });
}
