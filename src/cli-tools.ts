import * as z from "zod";
import { action } from "./actions";
import { decideApproval, getApproval, listApprovals } from "./actions-approvals";
import { type Command, EXIT, type Terminal } from "./cli-command";
import { fit, table } from "./cli-format";
import type { Config } from "./config";
import type { McpServerEntry } from "./config-file";
import { Failure } from "./errors";
import { asObject, type Json, parseJson } from "./json";
import { jsonSchemaOf } from "./json-schema";
import { PRODUCT } from "./product";
import { clip, suggest } from "./text";

/** Scripts written for Happier call our own tools by its name. */
const OWN_SOURCES = ["happier", "happy", "happy-sessions", PRODUCT.name];

const HAPPIER_FLAGS = {
  "session-id": { type: "string", help: "The default session" },
  directory: { type: "string", help: "Has no effect" },
} as const;

/** Not in the catalog, since an MCP host can reach those servers itself. As an action, it is audited and obeys readOnly. */
const callExtraTool = action({
  id: "mcp.tool.call",
  title: "Call a tool of an extra MCP server",
  description: "",
  effect: "destructive",
  input: () => ({ source: z.string(), tool: z.string(), input: z.looseObject({}).default({}) }),
  example: { source: "docs", tool: "search" },
  async run({ source, tool, input }, { config, caller }) {
    const entry = Object.hasOwn(config.mcpServers, source) ? config.mcpServers[source] : undefined;
    if (!entry) {
      throw new Failure(
        "not_found",
        `There is no source "${source}".${suggest(source, ["happier", ...Object.keys(config.mcpServers)])}`,
      );
    }
    return (await import("./mcp-client")).callToolOf(entry, tool, input, caller.waitSeconds * 1000);
  },
});

interface Source {
  source: string;
  tools?: { name: string; description?: string }[];
  error?: string;
}

async function listSource(source: string, entry: McpServerEntry): Promise<Source> {
  if (OWN_SOURCES.includes(source)) return { source, error: "That name stands for our own tools. Choose another." };
  try {
    const tools = await (await import("./mcp-client")).listToolsOf(entry);
    return { source, tools: tools.map(({ name, description, inputSchema }) => ({ name, description, inputSchema })) };
  } catch (error) {
    return { source, error: String(Failure.from(error).details?.reason) };
  }
}

const listTools: Command = {
  name: "tools list",
  summary: "List every tool, and those of extra MCP servers",
  options: () => HAPPIER_FLAGS,
  async run(terminal) {
    const { dispatcher, caller } = terminal;
    const tools = dispatcher.tools(caller, dispatcher.config.tools === "default" ? "all" : undefined);
    const own = tools.map(({ name, action: { title, description }, form }) => ({
      name,
      title,
      description,
      inputSchema: jsonSchemaOf(form.schema()),
    }));
    const listings = Object.entries(dispatcher.config.mcpServers).map(([source, entry]) => listSource(source, entry));
    const all: Source[] = [{ source: "happier", tools: own }, ...(await terminal.withProgress(Promise.all(listings)))];
    const sources = Object.fromEntries(all.flatMap(({ source, tools }) => (tools ? [[source, tools]] : [])));
    const rows = all.flatMap(
      ({ source, tools, error }) =>
        tools?.map(({ name, description = "" }) => [source, name, clip(description, 120)]) ?? [
          [source, "(failed)", error],
        ],
    );
    terminal.show(
      { sources, warnings: all.filter(({ tools }) => !tools) },
      fit(table([["SOURCE", "TOOL", "DESCRIPTION"], ...rows])),
    );
    return EXIT.done;
  },
};

const callTool: Command = {
  name: "tools call",
  summary: "Call any tool or action",
  options: () => ({
    tool: { type: "string", help: "Its name, or an action's id" },
    "args-json": { type: "string", help: "Its arguments; - reads them from stdin" },
    source: { type: "string", help: "An extra MCP server from the config file" },
    ...HAPPIER_FLAGS,
  }),
  async run(terminal) {
    const tool = terminal.option("tool");
    const source = terminal.option("source") ?? "happier";
    const json = terminal.option("args-json") ?? "{}";
    const input = parseJson(json === "-" ? await Bun.stdin.text() : json);
    if (!tool) throw new Failure("invalid_arguments", "--tool is required. See `happy-mcp-server tools list`.");
    if (input === undefined) throw new Failure("invalid_arguments", "--args-json is not valid JSON.");
    terminal.caller.targets.primary = terminal.option("session-id") ?? terminal.caller.targets.primary;

    const own = OWN_SOURCES.includes(source) && terminal.dispatcher.tool(tool, terminal.caller);
    const call = own
      ? terminal.call(own.action, input, own.form)
      : terminal.call(callExtraTool, { source, tool, input });
    const result = await terminal.withProgress(call);
    const content = terminal.pictures.map(({ mimeType, bytes }) => ({
      type: "image",
      mimeType,
      data: bytes.toString("base64"),
    }));
    const output = content.length > 0 ? { ...result, content } : result;
    terminal.show({ source, tool, isError: false, output }, JSON.stringify(output, null, 2));
    return EXIT.done;
  },
};

/** The person who decides sees every approval, from whichever folder. Each still runs under its requester's scope. */
function widenScope(config: Config): void {
  config.scope = { computers: ["*"], paths: ["*"] };
}

function showApproval(terminal: Terminal, approval: Json): number {
  terminal.show(approval);
  if (approval.status === "failed") return EXIT.failed;
  return approval.status === "open" ? EXIT.needsAnswer : approval.status === "approved" ? EXIT.stillRunning : EXIT.done;
}

const decide = (decision: "approve" | "reject", summary: string): Command => ({
  name: `approvals ${decision}`,
  operands: "<id>",
  summary,
  adjust: widenScope,
  async run(terminal) {
    terminal.caller.attended = process.stdin.isTTY;
    const input = { artifactId: terminal.operands[0], decision };
    return showApproval(terminal, await terminal.withProgress(terminal.call(decideApproval, input)));
  },
});

export const TOOL_COMMANDS: Command[] = [
  listTools,
  callTool,
  {
    name: "approvals list",
    summary: "List the calls that wait for your approval",
    options: () => ({ all: { type: "boolean", help: "Decided and expired ones too" } }),
    adjust: widenScope,
    async run(terminal) {
      const result = await terminal.call(listApprovals, {
        status: terminal.values.all ? undefined : "open",
        limit: 100,
      });
      const rows = result.approvals.map(({ artifactId, status, actionId, createdBy, session, actionArgs }) =>
        [
          artifactId,
          status,
          actionId,
          asObject(createdBy).surface,
          asObject(session).title,
          JSON.stringify(actionArgs),
        ].map((cell) => cell?.toString()),
      );
      terminal.show(
        result,
        rows.length > 0
          ? table([["APPROVAL", "STATUS", "ACTION", "FROM", "SESSION", "ARGUMENTS"], ...rows])
          : "No approvals.",
      );
      return EXIT.done;
    },
  },
  decide("approve", "Approve a call, and run it"),
  decide("reject", "Reject a call"),
  {
    name: "approvals wait",
    operands: "<id>",
    summary: "Offer an approval on the phone, and wait for its result",
    adjust: widenScope,
    async run(terminal) {
      const approval = await terminal.withProgress(
        terminal.call(getApproval, { artifactId: terminal.operands[0], wait: true }),
      );
      const code = showApproval(terminal, approval);
      return approval.status === "rejected" || approval.status === "expired" ? EXIT.failed : code;
    },
  },
];
