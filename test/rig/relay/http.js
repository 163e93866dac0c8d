// Routing, body parsing and errors, in the shapes that the real relay's web framework produces.
import { buffer } from "node:stream/consumers";
import { accountForToken } from "./store.js";

/** Thrown by a route to answer with anything but 200. */
export class Refusal extends Error {
  constructor(status, body) {
    super(`HTTP ${status}`);
    this.status = status;
    this.body = typeof body === "string" ? { error: body } : body;
  }
}

export const invalid = (message, statusCode = 400) => new Refusal(statusCode, { error: "Error", message, statusCode });

export const crash = () =>
  new Refusal(500, { error: "Internal Server Error", message: "An unexpected error occurred", statusCode: 500 });

export function found(value, what) {
  if (!value) throw new Refusal(404, `${what} not found`);
  return value;
}

/** Checks body fields against types such as "string" or, when optional, "number?". */
export function expectFields(body, types) {
  for (const [field, type] of Object.entries(types)) {
    const value = body?.[field];
    if (type.endsWith("?") && (value === undefined || value === null)) continue;
    const expected = type.replace("?", "");
    const actual = Array.isArray(value) ? "array" : typeof value;
    if (actual !== expected) throw invalid(`body/${field} Invalid input: expected ${expected}, received ${actual}`);
  }
  return body;
}

export function expectLength(body, field, max) {
  const length = body?.[field]?.length;
  if (!(length >= 1 && length <= max)) throw invalid(`body/${field} Invalid input: expected a length of 1 to ${max}`);
  return body[field];
}

export function queryInteger(query, name, { min = 1, max = Number.MAX_SAFE_INTEGER, fallback } = {}) {
  if (!query.has(name)) return fallback;
  const value = Number(query.get(name));
  if (!Number.isInteger(value)) throw invalid(`querystring/${name} Invalid input: expected int`);
  if (value < min) throw invalid(`querystring/${name} Too small: expected number to be >=${min}`);
  if (value > max) throw invalid(`querystring/${name} Too big: expected number to be <=${max}`);
  return value;
}

/** Takes tables of `"METHOD /path/:param": handler`. What a handler returns is the 200 body. */
export function requestHandler({ open, authenticated }) {
  const routes = [...compile(open, false), ...compile(authenticated, true)];

  async function answer(request) {
    const { pathname, searchParams: query } = new URL(`http://relay${request.url}`);
    const bytes = await buffer(request);
    const line = `${request.method} ${pathname}`;
    const route = routes.find(({ pattern }) => pattern.test(line));
    if (!route) throw new Refusal(404, { error: "Not found", path: request.url, method: request.method });

    const captured = Object.entries(route.pattern.exec(line).groups ?? {});
    const params = Object.fromEntries(captured.map(([name, value]) => [name, decodeURIComponent(value)]));
    const body = parseBody(request, bytes);
    const account = route.needsToken ? authenticate(request) : undefined;
    return route.handler({ account, params, query, body, headers: request.headers });
  }

  return async (request, response) => {
    try {
      send(response, 200, await answer(request));
    } catch (error) {
      if (!(error instanceof Refusal) && request.complete) console.error(error);
      const { status, body } = error instanceof Refusal ? error : crash();
      send(response, status, body);
    }
  };
}

function compile(table, needsToken) {
  return Object.entries(table).map(([line, handler]) => ({
    pattern: new RegExp(`^${line.replace(/:(\w+)/g, "(?<$1>[^/]+)")}$`),
    handler,
    needsToken,
  }));
}

function authenticate({ headers: { authorization } }) {
  if (!authorization?.startsWith("Bearer ")) throw new Refusal(401, "Missing authorization header");
  const account = accountForToken(authorization.slice("Bearer ".length));
  if (!account) throw new Refusal(401, "Invalid token");
  return account;
}

function parseBody({ method, headers }, bytes) {
  const type = headers["content-type"]?.split(";")[0];
  if (method === "GET" || (!type && bytes.length === 0)) return undefined;
  if (type === "application/octet-stream") return bytes;
  if (type === "text/plain") return bytes.toString();
  if (type !== "application/json") throw invalid("Unsupported Media Type", 415);
  try {
    return JSON.parse(bytes);
  } catch {
    throw invalid("The content type is application/json, but the body is empty or not JSON");
  }
}

function send(response, status, body) {
  const isBlob = Buffer.isBuffer(body);
  const bytes = isBlob ? body : Buffer.from(JSON.stringify(body));
  const type = isBlob ? "application/octet-stream" : "application/json; charset=utf-8";
  const date = new Date(Date.now()).toUTCString();
  response.writeHead(status, { date, "content-type": type, "content-length": bytes.length }).end(bytes);
}
