import { startRig } from "../rig/index.js";
import { eventually } from "./polling.js";

/**
 * Returns a function that sets a scene of its own for one test: a rig, a simulated session, and a server behind a
 * proxy that has caught up with the relay. `cleanUp` is the test runner's hook.
 */
export function openScenes(cleanUp) {
  const rigs = [];
  cleanUp(() => Promise.all(rigs.splice(0).map((rig) => rig.close())));

  async function setUp(sessionOptions, { relayClockAheadMs, clockAheadMs, env, under } = {}) {
    const rig = await startRig({ relayClockAheadMs });
    rigs.push(rig);
    const computer = await rig.simulatedComputer({ clockAheadMs });
    const session = await computer.session(sessionOptions);
    const proxy = await rig.proxy();
    const mcp = await rig.mcp({ env: { HAPPY_SERVER_URL: proxy.url, ...env }, under });
    // A live status takes the socket.
    await mcp.act("session.status.get", { sessionId: session.id, live: true });
    await eventually(() => proxy.requests.every(({ status }) => status));
    await mcp.call("list_sessions");
    return { rig, computer, session, sessionId: session.id, proxy, mcp };
  }

  // Tests that mostly wait run together, but starting all their processes at once would starve each.
  let previous = Promise.resolve();
  return (...options) => {
    const scene = previous.then(() => setUp(...options));
    previous = scene.catch(() => {});
    return scene;
  };
}

/** The text of each user message that the relay holds. */
export async function promptsIn(rig, sessionId) {
  return (await rig.phone.messages(sessionId)).filter(({ role }) => role === "user").map(({ content }) => content.text);
}
