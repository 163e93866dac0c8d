// Input at and past each limit, with the server's memory capped where the system can do that.
import { afterAll, beforeAll, expect, setDefaultTimeout, test } from "bun:test";
import { truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { LIMITS } from "../src/limits.ts";
import { ask } from "./drive.js";
import { openScenes, promptsIn } from "./faults/scenes.js";

setDefaultTimeout(120_000);

const MEMORY_CAP = Bun.which("prlimit") ? [Bun.which("prlimit"), `--data=${512 * 2 ** 20}`] : [];
// The cap counts reserved memory too, and the compiler would reserve more than all of it.
const env = { BUN_JSC_jitMemoryReservationSize: String(32 * 2 ** 20) };
const PNG = Buffer.from("89504e470d0a1a0a", "hex");

const scene = openScenes(afterAll);
let rig;
let mcp;
let sessionId;

beforeAll(async () => {
  ({ rig, mcp, sessionId } = await scene({}, { under: MEMORY_CAP, env }));
});

/** Expects a refusal that stores nothing and leaves the server working. */
async function refused(tool, input, errorCode, words) {
  const before = await promptsIn(rig, sessionId);
  const failure = await mcp.fail(tool, input);
  expect(failure).toMatchObject({ errorCode, error: expect.stringContaining(words) });
  expect(JSON.stringify(failure).length).toBeLessThan(2_000);
  expect(await promptsIn(rig, sessionId)).toEqual(before);
  expect((await ask(mcp, { sessionId }, "[[say alive]]")).reply).toBe("alive");
}

function image(size) {
  const path = join(rig.tmp(), "image.png");
  writeFileSync(path, PNG);
  truncateSync(path, size);
  return path;
}

test("a message of 1 MB arrives whole, and one more byte is refused", async () => {
  const message = "[[say big]]".padEnd(LIMITS.messageBytes, "x");
  expect((await ask(mcp, { sessionId }, message)).reply).toBe("big");
  expect((await promptsIn(rig, sessionId)).at(-1) === message).toBe(true);
  await refused("send_message", { sessionId, message: `${message.slice(0, -1)}é` }, "limit_exceeded", "1 MB");
  await refused("send_message", { sessionId, message: "x".repeat(8e6) }, "limit_exceeded", "1 MB");
});

test("a line too long to hold is refused, and the next is read", async () => {
  const sending = mcp.result("send_message", { sessionId, message: "x".repeat(100e6) });
  expect(await sending.catch(({ message }) => message)).toContain("10 MB");
  expect((await ask(mcp, { sessionId }, "[[say alive]]")).reply).toBe("alive");
});

test("nesting", async () => {
  const nested = (depth) => `${'{"a":'.repeat(depth)}1${"}".repeat(depth)}`;
  const send = { sessionId, message: "hello" };
  await refused("send_message", { ...send, meta: JSON.parse(nested(LIMITS.nesting)) }, "limit_exceeded", "32");
  // Hosts may pass an object as a string.
  const deep = nested(100_000);
  await refused("send_message", { ...send, meta: deep }, "limit_exceeded", "32");
  const execute = { actionId: "session.list", input: deep };
  await refused("action_execute", execute, "limit_exceeded", "32");
});

test("sessions in one watch", async () => {
  const ids = (count) => Array(count).fill(sessionId);
  const full = await mcp.call("watch_session", { sessionIds: ids(LIMITS.sessionsPerWatch), timeoutSeconds: 0 });
  expect(full.sessions).toHaveLength(1);
  for (const count of [LIMITS.sessionsPerWatch + 1, 100_000]) {
    await refused("watch_session", { sessionIds: ids(count) }, "invalid_arguments", "500");
  }
  const cursor = ["0", ...ids(LIMITS.sessionsPerWatch + 1).map((id, index) => `${id}${index}.0.0`)].join("_");
  await refused("watch_session", { cursor }, "limit_exceeded", "500");
});

test("the length of a wait", () =>
  refused("watch_session", { sessionIds: [sessionId], timeoutSeconds: 3_601 }, "invalid_arguments", "3600"));

test("open waits, which are free again once they end", async () => {
  for (const gate of ["first", "second"]) {
    const { cursor } = await mcp.call("send_message", { sessionId, message: `[[hold ${gate}]]` });
    await rig.model.holding(gate);
    const watch = { sessionIds: [sessionId], cursor, timeoutSeconds: 100 };
    const waits = Array.from({ length: LIMITS.openWaits + 1 }, () => mcp.result("watch_session", watch));
    expect(JSON.parse((await Promise.race(waits)).content[0].text).errorCode).toBe("limit_exceeded");
    expect((await mcp.call("get_session", { sessionId })).status).toBe("active");

    rig.model.release(gate);
    const replies = (await Promise.all(waits)).map(({ structuredContent }) => structuredContent?.sessions?.[0].reply);
    expect(replies.filter((reply) => reply === `released ${gate}`)).toHaveLength(LIMITS.openWaits);
  }
});

test("images", async () => {
  const send = { sessionId, message: "[[say seen]]" };
  const largest = Array(LIMITS.imagesPerMessage).fill(image(LIMITS.imageBytes));
  expect(await ask(mcp, send, send.message, { images: largest })).toMatchObject({ reply: "seen" });
  await refused("send_message", { ...send, images: [...largest, largest[0]] }, "invalid_arguments", "10");
  for (const size of [LIMITS.imageBytes + 1, 2 ** 32]) {
    await refused("send_message", { ...send, images: [image(size)] }, "limit_exceeded", "10 MB");
  }
});

test("a call too large for the relay's socket is refused, and the socket stays up", async () => {
  const { pendingPermissions } = await ask(mcp, { sessionId }, "[[ask]]");
  const answer = (Database) => ({
    sessionId,
    requestId: pendingPermissions[0].requestId,
    answers: { Database, Checks: "Lint" },
  });
  expect((await mcp.fail("answer_question", answer("x".repeat(LIMITS.frameBytes)))).errorCode).toBe("limit_exceeded");
  expect((await mcp.call("answer_question", answer("SQLite"))).answered).toBeObject();
});
