// The main job with no account and no phone: a local relay, a real Happy daemon, and real Claude Code on a
// scripted model, driven through the compiled binary. In a terminal it then stays up for an MCP host of your own.
import { BINARY, startRig } from "./rig/index.js";

const rig = await startRig();
try {
  console.log("Starting a relay and a Happy daemon on this computer…");
  const projectPath = (await rig.computer({ name: "demo" })).project();
  const mcp = await rig.mcp();
  const show = async (tool, input) => {
    console.log(`\n→ ${tool} ${JSON.stringify(input)}`);
    const result = await mcp.call(tool, input);
    console.log(`← ${JSON.stringify(result, null, 2)}`);
    return result;
  };

  const initialMessage = "[[bash echo Hello from Claude | tee hello.txt]]";
  const { sessionId, pendingPermissions, cursor } = await show("start_session", {
    projectPath,
    initialMessage,
    wait: true,
  });
  await show("approve_permission", { sessionId, requestId: pendingPermissions[0].requestId });
  const { sessions } = await show("watch_session", { cursor });
  if (!sessions[0].reply?.includes("Hello from Claude")) throw new Error("The agent did not reply.");

  const { PATH, HOME, ...env } = rig.env();
  console.log("\nTo go on from your own MCP host, give it this config while the demo runs:\n");
  console.log(JSON.stringify({ mcpServers: { "happy-sessions": { command: BINARY, env } } }, null, 2));
  console.log(`\nThe project is ${projectPath}. The model obeys [[say TEXT]], [[bash COMMAND]], [[ask]] and [[plan]].`);
  if (process.stdin.isTTY) {
    console.log("Press Ctrl-C to stop.");
    await new Promise((resolve) => process.once("SIGINT", resolve).once("SIGTERM", resolve));
  }
} finally {
  await rig.close();
}
