// The scripted model's HTTP server.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { listenOnLoopback } from "../loopback.js";
import { Gates } from "./gates.js";
import { messagesApi } from "./messages-api.js";
import { responsesApi } from "./responses-api.js";
import { nextReply } from "./script.js";

const APIS = { "/v1/messages": messagesApi, "/v1/responses": responsesApi };
const REQUESTS_KEPT = 100;

export async function startModel() {
  const gates = new Gates();
  const requests = [];

  async function answer(api, request, response) {
    const hangUp = new AbortController();
    response.on("close", () => hangUp.abort());

    const body = await json(request);
    if (requests.push(body) > REQUESTS_KEPT) requests.shift();

    const { isSideRequest, ...conversation } = api.read(body);
    const context = { ...conversation, model: body.model, gates, signal: hangUp.signal };
    const reply = isSideRequest ? { text: "ok" } : await nextReply(context);
    if (reply.status) return sendJson(response, reply.status, api.error(reply.status, "scripted failure"));

    const whole = api.whole(reply, body.model);
    if (!body.stream) return sendJson(response, 200, whole);
    const events = api.events(whole).map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`);
    response.writeHead(200, { "content-type": "text/event-stream" }).end(events.join(""));
  }

  const server = createServer((request, response) => {
    const api = request.method === "POST" && APIS[request.url.split("?")[0]];
    if (!api) return sendJson(response, 404, { error: "Not found" });
    // A mistake in a directive reaches the test as the agent's API error.
    answer(api, request, response).catch((error) => sendJson(response, 400, api.error(400, error.message)));
  });

  return {
    url: await listenOnLoopback(server),
    requests,
    gates,
    holding: (name, count) => gates.holding(name, count),
    release: (name) => gates.release(name),
    close() {
      server.closeAllConnections();
      server.close();
    },
  };
}

function sendJson(response, status, body) {
  if (response.destroyed) return;
  response.writeHead(status, { "content-type": "application/json", "x-should-retry": "false" });
  response.end(JSON.stringify(body));
}
