// Ways of driving agents that several suites share.
import { expect } from "bun:test";

/** Starts a session and waits for its first turn. */
export function start(mcp, computer, projectPath, input) {
  return mcp.call("start_session", { computer: computer.id, projectPath, wait: true, ...input });
}

/** Sends a message and waits for its turn. */
export function ask(mcp, { sessionId }, message, input) {
  return mcp.call("send_message", { sessionId, message, wait: true, ...input });
}

/** Waits for what follows an earlier result. */
export async function next(mcp, { sessionId, cursor }) {
  const watched = await mcp.call("watch_session", { sessionIds: [sessionId], cursor });
  expect(watched.timedOut).toBe(false);
  return { ...watched.sessions[0], cursor: watched.cursor };
}

/** The one request that a result is waiting on, as the arguments of an answer. */
export function pending({ sessionId, status, pendingPermissions }) {
  expect(status).toBe("waiting_permission");
  expect(pendingPermissions).toHaveLength(1);
  return { sessionId, requestId: pendingPermissions[0].requestId };
}

/** Runs git in a folder, as a user with no configuration would. */
export function git(folder, ...args) {
  const env = { PATH: "/usr/bin:/bin", HOME: folder, GIT_CONFIG_NOSYSTEM: "1" };
  const identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"];
  const { stdout, stderr, exitCode } = Bun.spawnSync(["git", ...identity, ...args], { cwd: folder, env });
  if (exitCode !== 0) throw new Error(`git ${args.join(" ")}: ${stderr}`);
  return stdout.toString().trim();
}

/** The error code of an action that has to fail. */
export async function refusal(mcp, actionId, input) {
  return (await mcp.fail("action_execute", { actionId, input })).errorCode;
}
