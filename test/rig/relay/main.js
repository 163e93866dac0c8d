// An in-memory stand-in for Happy's relay. It runs as its own Node process and prints its URL whenever it listens.
import { createServer } from "node:http";
import { requestHandler } from "./http.js";
import { startPresenceTimers } from "./presence.js";
import { accountRoutes } from "./routes/account.js";
import { artifactRoutes } from "./routes/artifacts.js";
import { attachmentRoutes } from "./routes/attachments.js";
import { kvRoutes } from "./routes/kv.js";
import { loginRoutes } from "./routes/login.js";
import { machineRoutes } from "./routes/machines.js";
import { messageRoutes } from "./routes/messages.js";
import { sessionRoutes } from "./routes/sessions.js";
import { serveSockets } from "./sockets.js";

const handleRequest = requestHandler({
  open: { "GET /health": () => ({ status: "ok", timestamp: new Date().toISOString() }), ...loginRoutes.open },
  authenticated: {
    ...loginRoutes.authenticated,
    ...sessionRoutes,
    ...messageRoutes,
    ...machineRoutes,
    ...attachmentRoutes,
    ...accountRoutes,
    ...artifactRoutes,
    ...kvRoutes,
  },
});

function listen(port) {
  const server = createServer({ keepAliveTimeout: 72_000 }, handleRequest);
  serveSockets(server);

  const connections = new Set();
  server.on("connection", (connection) => {
    connections.add(connection);
    connection.on("close", () => connections.delete(connection));
  });

  server.listen({ port, host: "127.0.0.1", backlog: 4096 }, () => {
    const { port } = server.address();
    // SIGHUP acts out a redeploy: nobody gets a goodbye, and the stored data survives.
    process.once("SIGHUP", () => {
      server.close(() => listen(port));
      for (const connection of connections) connection.destroy();
    });
    console.log(`http://127.0.0.1:${port}`);
  });
}

const trueNow = Date.now;
const clockAheadMs = Number(process.argv[2]);
Date.now = () => trueNow() + clockAheadMs;

startPresenceTimers();
listen(0);
