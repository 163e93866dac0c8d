import { once } from "node:events";

const LOOPBACK_HOST = /^(localhost|127(\.\d+){3}|\[::1\])$/;

export function requireLoopback(url, what) {
  if (!LOOPBACK_HOST.test(new URL(url).hostname)) throw new Error(`${what} must be a loopback URL, not ${url}`);
  return url.replace(/\/+$/, "");
}

/** Listens on a free port and returns the server's URL. */
export async function listenOnLoopback(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${server.address().port}`;
}
