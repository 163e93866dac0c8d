import { expectFields, found } from "../http.js";

const machineOf = ({ account, params }) => found(account.machines.get(params.id), "Machine");

function createMachine(account, { id, metadata, daemonState, dataEncryptionKey }) {
  const now = Date.now();
  const fields = {
    seq: 0,
    metadata,
    metadataVersion: 1,
    daemonState: daemonState || null,
    daemonStateVersion: daemonState ? 1 : 0,
    dataEncryptionKey: dataEncryptionKey || null,
    active: false,
    activeAt: now,
    createdAt: now,
    updatedAt: now,
  };
  account.machines.set(id, { id, ...fields });
  account.update({ t: "new-machine", machineId: id, ...fields });
  account.update({ t: "update-machine", machineId: id, metadata: { version: 1, value: metadata } }, { alsoTo: id });
}

export const machineRoutes = {
  "GET /v1/machines": ({ account }) => [...account.machines.values()].sort((a, b) => b.activeAt - a.activeAt),

  "GET /v1/machines/:id": (request) => ({ machine: machineOf(request) }),

  "POST /v1/machines"({ account, body }) {
    expectFields(body, { id: "string", metadata: "string", daemonState: "string?", dataEncryptionKey: "string?" });
    if (!account.machines.has(body.id)) createMachine(account, body);
    const { seq, ...machine } = account.machines.get(body.id);
    return { machine };
  },

  "DELETE /v1/machines/:id"(request) {
    const { id } = machineOf(request);
    request.account.machines.delete(id);
    request.account.update({ t: "delete-machine", machineId: id });
    return { success: true };
  },
};
