// The Socket.IO side: who may connect, what each scope hears, and the events that clients may emit.
import { Server } from "socket.io";
import { announceMachine, endSession, machineHeartbeat, sessionHeartbeat } from "./presence.js";
import { storeUsage } from "./routes/account.js";
import { storeMessage } from "./routes/messages.js";
import { serveRpc } from "./rpc.js";
import { accountForToken } from "./store.js";

export function serveSockets(httpServer) {
  // The frame limit is left at the library's 1,000,000 bytes, as on the real relay.
  const io = new Server(httpServer, {
    path: "/v1/updates",
    pingInterval: 15_000,
    pingTimeout: 45_000,
    connectTimeout: 20_000,
    serveClient: false,
  });
  io.use((socket, next) => {
    const reason = reasonToRefuse(socket.handshake.auth);
    next(reason && new Error(reason));
  });
  io.on("connection", welcome);
}

function reasonToRefuse({ token, clientType, sessionId, machineId }) {
  if (!token) return "Missing authentication token";
  if (clientType === "session-scoped" && !sessionId) return "Session ID required for session-scoped clients";
  if (clientType === "machine-scoped" && !machineId) return "Machine ID required for machine-scoped clients";
  if (!accountForToken(token)) return "Invalid authentication token";
}

function welcome(socket) {
  const { token, clientType, sessionId, machineId, appState } = socket.handshake.auth;
  const account = accountForToken(token);
  const audience = account.audience({ "session-scoped": sessionId, "machine-scoped": machineId }[clientType]);

  audience.add(socket);
  socket.on("disconnect", () => audience.delete(socket));
  socket.data.appState = appState;

  if (clientType === "machine-scoped") {
    announceMachine(account, machineId, true);
    socket.on("disconnect", () => announceMachine(account, machineId, false));
  }

  serveRpc(account, socket);
  socket.on("ping", (ack) => typeof ack === "function" && ack({}));
  for (const [name, handle] of Object.entries(events)) {
    socket.on(name, (data, ack) => {
      const reply = handle(account, data ?? {}, socket);
      if (reply) ack?.(reply);
    });
  }
}

/** What a handler returns is the ack. */
const events = {
  "session-alive": sessionHeartbeat,
  "machine-alive": machineHeartbeat,
  "session-end": endSession,
  "usage-report": storeUsage,

  "app-state"(_account, { state }, socket) {
    socket.data.appState = state;
  },

  message(account, { sid, message, localId = null }, socket) {
    const session = account.sessions.get(sid);
    if (!session) return;
    // A duplicate still uses up a seq, which leaves a real hole in the history.
    if (session.messagesByLocalId.has(localId)) session.seq++;
    else storeMessage(account, session, { content: message, localId }, socket);
  },

  "update-metadata"(account, data) {
    // The real relay never acknowledges this for an unknown session.
    if (data.sid && !account.sessions.has(data.sid)) return;
    return writeSession(account, "metadata", data);
  },

  "update-state": (account, data) => writeSession(account, "agentState", data),
  "machine-update-metadata": (account, data) => writeMachine(account, "metadata", data),

  "machine-update-state"(account, data) {
    const reply = writeMachine(account, "daemonState", data);
    if (reply.result === "success") {
      Object.assign(account.machines.get(data.machineId), { active: true, activeAt: Date.now() });
    }
    return reply;
  },
};

function writeSession(account, field, data) {
  const session = account.sessions.get(data.sid);
  if (!session || !isWellFormed(field, data)) return { result: "error" };
  return compareAndSet(account, session, field, data, { t: "update-session", id: session.id });
}

function writeMachine(account, field, data) {
  if (!isWellFormed(field, data)) return { result: "error", message: "Invalid parameters" };
  const machine = account.machines.get(data.machineId);
  if (!machine) return { result: "error", message: "Machine not found" };
  return compareAndSet(account, machine, field, data, { t: "update-machine", machineId: machine.id });
}

function isWellFormed(field, { [field]: value, expectedVersion }) {
  return (
    typeof expectedVersion === "number" && (typeof value === "string" || (field === "agentState" && value === null))
  );
}

function compareAndSet(account, record, field, { [field]: value, expectedVersion }, update) {
  const current = record[`${field}Version`];
  if (current !== expectedVersion) return { result: "version-mismatch", version: current, [field]: record[field] };
  const version = current + 1;
  Object.assign(record, { [field]: value, [`${field}Version`]: version, updatedAt: Date.now() });
  account.update({ ...update, [field]: { value, version } }, { alsoTo: record.id });
  return { result: "success", version, [field]: value };
}
