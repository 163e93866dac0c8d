// Routes an RPC to the first socket of the account that registered its method.
import { setTimeout as sleep } from "node:timers/promises";

const REGISTRATION_WAIT_MS = 15_000;
const REGISTRATION_POLL_MS = 200;
const CALL_TIMEOUT_MS = 30_000;
const PRESENCE_POLL_MS = 2_000;
const MISSES_UNTIL_GONE = 2;

export function serveRpc(account, socket) {
  const registered = new Set();
  const hostsOf = (method) => account.rpcHosts.get(method) ?? new Set();

  socket.on("rpc-register", ({ method }) => {
    registered.add(method);
    account.rpcHosts.set(method, hostsOf(method).add(socket));
    socket.emit("rpc-registered", { method });
  });

  socket.on("rpc-unregister", ({ method }) => {
    hostsOf(method).delete(socket);
    socket.emit("rpc-unregistered", { method });
  });

  socket.on("disconnect", () => {
    for (const method of registered) hostsOf(method).delete(socket);
  });

  socket.on("rpc-call", (request, ack) => {
    call(request ?? {}).then(
      (result) => ack?.({ ok: true, result }),
      (error) => ack?.({ ok: false, error: error.message }),
    );
  });

  async function call({ method, params }) {
    if (!method || typeof method !== "string") throw new Error("Invalid parameters: method is required");
    const deadline = Date.now() + REGISTRATION_WAIT_MS;
    while (hostsOf(method).size === 0) {
      if (Date.now() >= deadline) throw new Error("RPC method not available");
      await sleep(REGISTRATION_POLL_MS);
    }
    const [host] = hostsOf(method);
    if (host === socket) throw new Error("Cannot call RPC on the same socket");
    return deliver(host, { method, params }, () => hostsOf(method).has(host));
  }
}

function deliver(host, request, isPresent) {
  let watch;
  return new Promise((resolve, reject) => {
    let misses = 0;
    watch = setInterval(() => {
      misses = isPresent() ? 0 : misses + 1;
      if (misses === MISSES_UNTIL_GONE) reject(new Error("RPC target disconnected"));
    }, PRESENCE_POLL_MS);
    host.timeout(CALL_TIMEOUT_MS).emitWithAck("rpc-request", request).then(resolve, reject);
  }).finally(() => clearInterval(watch));
}
