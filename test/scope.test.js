// HAPPY_MCP_COMPUTERS and HAPPY_MCP_PROJECT_PATHS, and the names by which sessions are found.
import { afterAll, beforeAll, expect, setDefaultTimeout, test } from "bun:test";
import { hostname } from "node:os";
import { verdict } from "./homes.js";
import { startRig } from "./rig/index.js";

setDefaultTimeout(60_000);

let rig;
let cwd;
let mac;
let windows;
const sessions = {};

beforeAll(async () => {
  rig = await startRig();
  cwd = rig.tmp("project");
  mac = await rig.simulatedComputer({ host: "Studio.local", name: "Desk", platform: "darwin", homeDir: "/Users/dev" });
  windows = await rig.simulatedComputer({ host: "TOWER", platform: "win32", homeDir: "C:\\Users\\dev" });
  const here = await rig.simulatedComputer({ host: hostname() });
  for (const [title, computer, path] of [
    ["app", mac, "/Users/dev/app"],
    ["app/web", mac, "/Users/dev/app/web"],
    ["app-old", mac, "/Users/dev/app-old"],
    ["escaped", mac, "/Users/dev/app/../secrets"],
    ["win-app", windows, "C:\\Users\\dev\\app\\web"],
    ["win-apple", windows, "C:\\Users\\dev\\apple"],
    ["win-other-drive", windows, "D:\\Users\\dev\\app"],
    ["win-share", windows, "\\\\nas\\code\\app"],
    ["here", here, `${cwd}/src`],
    ["here-elsewhere", here, "/srv/other"],
    ["same-path", mac, cwd],
  ]) {
    sessions[title] = await computer.session({ title, path });
  }
});
afterAll(() => rig.close());

const scoped = (computers, paths) =>
  rig.mcp({ cwd, env: { HAPPY_MCP_COMPUTERS: computers, HAPPY_MCP_PROJECT_PATHS: paths } });

test.each([
  [undefined, undefined, ["here"]],
  ["*", "./src", ["here"]],
  ["studio", "/Users/dev/app", ["app", "app/web"]],
  ["STUDIO.LOCAL", "/Users/dev/app/web/", ["app/web"]],
  ["desk", "/Users/dev//secrets/.", ["escaped"]],
  ["Stud", "*", []],
  ["*", "/users/dev/app", []],
  [" tower , studio ", "~/app", ["app", "app/web", "win-app"]],
  ["*", "c:/users/DEV/App", ["win-app"]],
  ["tower.local", "D:\\, \\\\nas\\code", ["win-other-drive", "win-share"]],
])("computers %p and paths %p show %p and count the rest", async (computers, paths, titles) => {
  const mcp = await scoped(computers, paths);
  const listed = await mcp.call("list_sessions");
  expect(listed.sessions.map(({ title }) => title).sort()).toEqual(titles);
  expect(listed.hidden.count).toBe(Object.keys(sessions).length - titles.length);
  expect(listed.hidden.advice).toContain("HAPPY_MCP_PROJECT_PATHS");
  await mcp.close();
});

test("a session outside is not found by its title or prefix, and no filter or error shows it", async () => {
  const mcp = await scoped("studio", "~/app");
  const outside = sessions["app-old"];
  expect(await verdict(mcp, "session.get", { sessionId: outside.id })).toBe("out_of_scope");
  expect(await verdict(mcp, "session.get", { sessionId: "app-old" })).toBe("session_not_found");
  expect(await verdict(mcp, "session.get", { sessionId: outside.id.slice(0, -1) })).toBe("session_not_found");
  expect((await mcp.call("list_sessions", { filter: { computer: "tower" } })).sessions).toEqual([]);
  expect((await mcp.call("list_computers")).computers).toMatchObject([{ computerId: mac.id, activeSessions: 2 }]);

  const { errorCode, details } = await mcp.fail("get_session", { sessionId: outside.id[0] });
  expect(errorCode).toBe("session_id_ambiguous");
  expect(details.candidates.map(({ title }) => title).sort()).toEqual(["app", "app/web"]);
});

test.each([
  ["studio", "~/app/../secrets", "out_of_scope"],
  ["studio", "/Users/dev/app-old", "out_of_scope"],
  ["studio", "app", "invalid_arguments"],
  ["tower", "C:\\Users\\dev\\app\\..\\apple", "out_of_scope"],
  ["tower", "C:/Users/dev/app/../../other", "out_of_scope"],
  ["tower", "D:\\Users\\dev\\app", "out_of_scope"],
  ["tower", "C:app", "invalid_arguments"],
  [hostname(), "~/app", "out_of_scope"],
])("nothing is started on %s in %s", async (computer, projectPath, errorCode) => {
  const mcp = await scoped("studio,tower", "~/app");
  expect(await verdict(mcp, "session.spawn_new", { computer, projectPath })).toBe(errorCode);
  expect([...mac.spawns, ...windows.spawns]).toEqual([]);
  await mcp.close();
});

test("a Windows folder reaches its daemon in Windows' own spelling", async () => {
  const mcp = await scoped("tower", "~/app");
  await mcp.call("start_session", { projectPath: "~/app/api/" });
  expect(windows.spawns).toMatchObject([{ directory: "C:\\Users\\dev\\app\\api" }]);
});

test("a session that lands outside, as through a link, is stopped before it gets its message", async () => {
  let landed;
  mac.onSpawn = async () => {
    landed = await mac.session({ path: "/Users/dev/secrets" });
    return { type: "success", sessionId: landed.id };
  };
  const mcp = await scoped("studio", "~/app");
  const input = { projectPath: "~/app/link", initialMessage: "hello" };
  expect(await verdict(mcp, "session.spawn_new", input)).toBe("out_of_scope");
  expect(landed.received).toEqual([]);
  expect((await rig.phone.session(landed.id)).metadata.lifecycleState).toBe("archived");
});
