import type { Server } from "@modelcontextprotocol/sdk/server/index.js";
import {
  ListResourcesRequestSchema,
  ListResourceTemplatesRequestSchema,
  McpError,
  ReadResourceRequestSchema,
  SubscribeRequestSchema,
  UnsubscribeRequestSchema,
} from "@modelcontextprotocol/sdk/types.js";
import type { Caller } from "./actions";
import { describeAction } from "./actions-discovery";
import { getHistory, getStatus, listSessions } from "./actions-read";
import type { Dispatcher } from "./dispatch";
import { Failure } from "./errors";
import { LIMITS } from "./limits";
import { inBackground } from "./log";
import { onChangeOf } from "./waiting";

const NOT_FOUND = -32002;
const SESSIONS = "happy://sessions";
const SESSION = /^happy:\/\/sessions\/([^/]+)(\/transcript)?$/;
const mimeType = "application/json";

/** The catalog, sessions and transcripts as resources. Each is read through an action, so scope and policy hold. */
export function serveResources(server: Server, dispatcher: Dispatcher, caller: Caller): void {
  const catalogUri = `${dispatcher.config.tools === "happier" ? "happier" : "happy"}://action-specs/catalog`;
  const subscriptions = new Map<string, () => void>();

  async function read(uri: string): Promise<object> {
    if (uri === catalogUri) return { actionSpecs: dispatcher.available(caller).map(describeAction) };
    if (uri === SESSIONS) return dispatcher.call(listSessions, { limit: 200 }, caller, { now: true });
    const [, name, transcript] = SESSION.exec(uri) ?? [];
    if (!name) throw new Failure("not_found", "There is no such resource.");
    return dispatcher.call<object>(
      transcript ? getHistory : getStatus,
      { sessionId: decodeURIComponent(name) },
      caller,
      { now: true },
    );
  }

  const readOrRefuse = (uri: string): Promise<object> =>
    read(uri).catch((error) => {
      throw new McpError(NOT_FOUND, Failure.from(error).message, Failure.from(error).toJSON());
    });

  function unsubscribe(uri: string): void {
    subscriptions.get(uri)?.();
    subscriptions.delete(uri);
  }

  server.setRequestHandler(ListResourcesRequestSchema, () => ({
    resources: [
      { uri: catalogUri, name: "Action catalog", description: "Every action that action_execute can run", mimeType },
      {
        uri: SESSIONS,
        name: "Sessions",
        description: "The running sessions, those that need an answer first",
        mimeType,
      },
    ],
  }));

  server.setRequestHandler(ListResourceTemplatesRequestSchema, () => ({
    resourceTemplates: [
      {
        uriTemplate: `${SESSIONS}/{session}`,
        name: "Session",
        description: "Its status, requests and last turn",
        mimeType,
      },
      {
        uriTemplate: `${SESSIONS}/{session}/transcript`,
        name: "Transcript",
        description: "Its newest messages",
        mimeType,
      },
    ],
  }));

  server.setRequestHandler(ReadResourceRequestSchema, async ({ params: { uri } }) => ({
    contents: [{ uri, mimeType, text: JSON.stringify(await readOrRefuse(uri)) }],
  }));

  server.setRequestHandler(SubscribeRequestSchema, async ({ params: { uri } }) => {
    // Nothing else ever changes.
    if (!uri.startsWith(SESSIONS)) return {};
    if (subscriptions.size >= LIMITS.sessionsPerWatch) throw new McpError(NOT_FOUND, "Too many subscriptions.");
    const first = await readOrRefuse(uri);
    const account = await dispatcher.login.account();
    const session = "sessionId" in first ? await account.session(String(first.sessionId)) : undefined;
    const notify = (): void => inBackground("notifying", server.sendResourceUpdated({ uri }));
    unsubscribe(uri);
    subscriptions.set(
      uri,
      onChangeOf((session ?? account).changes, () => read(uri), first, notify),
    );
    return {};
  });

  server.setRequestHandler(UnsubscribeRequestSchema, ({ params: { uri } }) => {
    unsubscribe(uri);
    return {};
  });

  server.onclose = () => {
    for (const uri of subscriptions.keys()) unsubscribe(uri);
  };
}
