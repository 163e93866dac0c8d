// The figures that the product is held to, on one account.
import { join } from "node:path";
import { BINARY, envelope } from "../rig/index.js";
import { NODE } from "../rig/processes/workspace.js";
import { http, pairedEnv, stdio } from "./interfaces.js";
import { cpuMs, median, medianMs, memoryMb, repeat, timed } from "./measure.js";

const ROUND_TRIP_MS = 50;
const bytesOf = (result) => Buffer.byteLength(JSON.stringify(result));

/** From the start of the process to its tool list, with no client library in between. */
async function launch(command, env) {
  const clientInfo = { name: "bench", version: "1" };
  const requests = [
    { id: 1, method: "initialize", params: { protocolVersion: "2025-06-18", capabilities: {}, clientInfo } },
    { method: "notifications/initialized" },
    { id: 2, method: "tools/list" },
  ];
  const startedAt = performance.now();
  const child = Bun.spawn(command, { env, stdin: "pipe" });
  child.stdin.write(requests.map((request) => `${JSON.stringify({ jsonrpc: "2.0", ...request })}\n`).join(""));
  let output = "";
  const reader = child.stdout.getReader();
  while (output.split("\n").length < 3) output += Buffer.from((await reader.read()).value);
  const figures = {
    ms: performance.now() - startedAt,
    mb: memoryMb(child.pid),
    listBytes: output.split("\n")[1].length,
  };
  child.kill();
  await child.exited;
  return figures;
}

export async function measureLaunch({ rig }) {
  const commands = [[BINARY], [NODE, join(import.meta.dirname, "bare-server.js")]];
  const runs = await repeat(21, async () => [
    await launch(commands[0], rig.env()),
    await launch(commands[1], rig.env()),
  ]);
  const row = (name, field) => [name, ...[0, 1].map((which) => median(runs.map((run) => run[which][field])))];
  return [row("Launch to tools/list, ms", "ms"), row("Memory then, MB", "mb"), row("Tool list, bytes", "listBytes")];
}

export async function measureTargets(account) {
  const { rig, live, long, stateful, words } = account;
  const proxy = await rig.proxy({ roundTripMs: ROUND_TRIP_MS });
  const env = pairedEnv(rig, proxy);
  const figures = {};
  // A turn that has only just ended is given a moment to prove it.
  await Bun.sleep(2_000);
  figures["Round trip to the relay, ms"] = await medianMs(15, () => fetch(`${proxy.url}/health`).then((r) => r.text()));
  figures["Command line, a command that needs no relay, ms"] = await medianMs(9, () =>
    rig.cli(["setup", "cursor"], { env }),
  );
  figures["Command line, cold list with status, ms"] = await medianMs(9, () =>
    rig.cli(["sessions", "--limit", "20"], { env }),
  );

  const server = await stdio(rig, env);
  const { call } = server;
  await call("list_sessions");
  await call("session_status_get", { sessionId: long.id, live: true });
  await Bun.sleep(1_000);
  figures["Last 20 messages, first read, ms"] = await medianMs(9, (index) =>
    call("get_session", { sessionId: live[index].id }),
  );
  await call("get_session", { sessionId: long.id });
  figures["Memory with the account loaded and read, MB"] = memoryMb(server.pid);
  const requestsBefore = proxy.requests.length;
  figures["List sessions, warm, ms"] = await medianMs(200, () => call("list_sessions", { limit: 20 }));
  figures["Last 20 messages, warm, ms"] = await medianMs(200, () => call("get_session", { sessionId: long.id }));
  figures["Requests to the relay for those 400 calls"] = proxy.requests.length - requestsBefore;
  figures["A list of 20 sessions, bytes"] = bytesOf(await call("list_sessions", { limit: 20 }));

  const web = await http(rig, env);
  await web.call("get_session", { sessionId: long.id });
  figures["Last 20 messages, warm, over HTTP, ms"] = await medianMs(200, () =>
    web.call("get_session", { sessionId: long.id }),
  );
  await web.close();

  /** Gives the relay's event for a message's turn, and when our caller was woken by it. */
  async function wake(session, message, isEvent) {
    const from = rig.phone.events.length;
    const result = await call("send_message", { sessionId: session.id, message, wait: true });
    const wokenAt = performance.now();
    const event = await rig.phone.until((event) => event.id === session.id && isEvent(event), { from });
    return { result, event, wokenAt };
  }
  /** From when the proxy was due to hand over the last byte of the event. */
  async function medianWakeOnRequest(session) {
    const wakes = await repeat(15, async () => {
      const woken = await wake(session, "[[bash ls]]", (event) => Object.keys(event.agentState?.requests ?? {}).length);
      await call("approve_permission", { sessionId: session.id, requestId: "all_pending" });
      await call("watch_session", { cursor: woken.result.cursor });
      return woken;
    });
    const updates = proxy.frames
      .filter(({ text }) => text.startsWith('42["update"') && text.includes(session.id))
      .map(({ at, text }) => ({ at, version: JSON.parse(text.slice(2))[1].body.agentState?.version }));
    const arrivalOf = (event) => updates.find(({ version }) => version === event.agentStateVersion).at;
    return median(wakes.map(({ event, wokenAt }) => wokenAt - arrivalOf(event) - ROUND_TRIP_MS / 2));
  }
  const sends = await repeat(15, async () => {
    const ms = await timed(() => call("send_message", { sessionId: long.id, message: `[[say ${words(9)}]]` }));
    await call("watch_session", { sessionIds: [long.id] });
    return ms;
  });
  figures["Send, ms"] = median(sends);
  figures["Wake on a request, ms after it reaches us"] = await medianWakeOnRequest(long);
  figures["The same with the large agent state, ms"] = await medianWakeOnRequest(stateful);

  const daemon = await rig.computer();
  const started = await call("start_session", {
    computer: daemon.id,
    projectPath: daemon.project(),
    initialMessage: "hi",
    wait: true,
  });
  const isReply = (text) => (event) => event.message?.content?.ev?.text === text;
  const replies = await repeat(100, (index) =>
    wake({ id: started.sessionId }, `[[say r${index}]]`, isReply(`r${index}`)),
  );
  await call("stop_session", { sessionId: started.sessionId });
  await daemon.stop();
  const delays = replies.map(({ event, wokenAt }) => wokenAt - event.at);
  figures["Wake with real Claude's reply, ms after it is stored, median"] = median(delays);
  figures["The same, worst of 100"] = Math.max(...delays);
  figures["A wait's result beyond its reply, bytes"] = bytesOf({ ...replies[0].result, reply: "" });
  figures["Memory after all of the above, MB"] = memoryMb(server.pid);

  figures["Of that, not shared with other copies, MB"] = memoryMb(server.pid, "RssAnon");

  await Bun.sleep(10_000);
  const cpuBefore = cpuMs(server.pid);
  await Bun.sleep(20_000);
  figures["Idle with every session heartbeating, % of a core"] = (cpuMs(server.pid) - cpuBefore) / 200;
  figures["Memory at rest after that, MB"] = memoryMb(server.pid);
  await server.close();
  return figures;
}

export async function measureLoad({ rig, live, long, words }) {
  const proxy = await rig.proxy({ records: false });
  const env = pairedEnv(rig, proxy);
  const figures = {};

  const server = await stdio(rig, env);
  await server.call("list_sessions");
  await Bun.sleep(1_000);
  // The phone would decrypt the flood too, in the process that does the timing.
  rig.phone.close();
  const FLOOD_SECONDS = 10;
  const posts = [];
  const startedAt = performance.now();
  const flood = setInterval(() => {
    while (posts.length < ((performance.now() - startedAt) / 1000) * 100) {
      const batch = Array.from({ length: 20 }, () => envelope({ t: "text", text: words(30) }));
      posts.push(live[posts.length % live.length].post(batch));
    }
  }, 10);
  const calls = [];
  while (performance.now() - startedAt < FLOOD_SECONDS * 1000) {
    calls.push(await timed(() => server.call("get_session", { sessionId: long.id })));
    await Bun.sleep(20);
  }
  clearInterval(flood);
  await Promise.all(posts);
  await live[0].post(envelope({ t: "text", text: "the end" }));
  const sawEnd = async () =>
    (await server.call("get_session", { sessionId: live[0].id, lastN: 1 })).messages[0].text === "the end";
  while (!(await sawEnd()));
  figures["Messages absorbed a second"] = (posts.length * 20_000) / (performance.now() - startedAt);
  figures["A call meanwhile, median ms"] = median(calls);
  figures["A call meanwhile, 99th percentile ms"] = calls.toSorted((a, b) => a - b)[Math.floor(calls.length * 0.99)];
  figures["Memory after the flood, MB"] = memoryMb(server.pid);
  await server.close();

  const web = await http(rig, env);
  const clients = await repeat(50, () => web.connect());
  const { cursor } = await web.call("watch_session", { sessionIds: [long.id] });
  const waits = clients.flatMap((call) =>
    Array.from({ length: 10 }, () => call("watch_session", { cursor, timeoutSeconds: 120 })),
  );
  await Bun.sleep(3_000);
  figures["Relay sockets for 50 HTTP clients with 500 waits"] = proxy.sockets;
  figures["Memory with those, MB"] = memoryMb(web.pid);
  await web.call("send_message", { sessionId: long.id, message: "[[say everyone]]" });
  const woken = await Promise.all(waits);
  figures["Of those, woken with the reply"] = woken.filter(({ sessions }) => sessions[0].reply === "everyone").length;
  await web.close();
  return figures;
}
