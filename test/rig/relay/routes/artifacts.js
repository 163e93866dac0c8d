import { expectFields, found, invalid, Refusal } from "../http.js";
import { accounts } from "../store.js";

const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i;

// The header and the body are versioned separately.
const PARTS = [
  { field: "header", version: "headerVersion", expected: "expectedHeaderVersion", current: "currentHeader" },
  { field: "body", version: "bodyVersion", expected: "expectedBodyVersion", current: "currentBody" },
];

const artifactOf = ({ account, params }) => found(account.artifacts.get(params.id), "Artifact");

export const artifactRoutes = {
  "GET /v1/artifacts": ({ account }) =>
    [...account.artifacts.values()]
      .sort((a, b) => b.updatedAt - a.updatedAt)
      .slice(0, 200)
      .map(({ body, bodyVersion, ...summary }) => summary),

  "GET /v1/artifacts/:id": artifactOf,

  "POST /v1/artifacts"({ account, body: request }) {
    expectFields(request, { id: "string", header: "string", body: "string", dataEncryptionKey: "string" });
    const { id, header, body, dataEncryptionKey } = request;
    if (!UUID.test(id)) throw invalid("body/id Invalid UUID");
    if (account.artifacts.has(id)) return account.artifacts.get(id);
    if ([...accounts.values()].some((other) => other.artifacts.has(id))) throw new Refusal(409, "Artifact id is taken");

    const times = { createdAt: Date.now(), updatedAt: Date.now() };
    const fields = { header, headerVersion: 1, body, bodyVersion: 1, dataEncryptionKey, seq: 0, ...times };
    account.artifacts.set(id, { id, ...fields });
    account.update({ t: "new-artifact", artifactId: id, ...fields });
    return account.artifacts.get(id);
  },

  "POST /v1/artifacts/:id"(request) {
    const artifact = artifactOf(request);
    const changes = request.body ?? {};
    const parts = PARTS.filter(
      ({ field, expected }) => changes[field] !== undefined && changes[expected] !== undefined,
    );

    const stale = parts.filter(({ version, expected }) => changes[expected] !== artifact[version]);
    if (stale.length) {
      const conflict = { success: false, error: "version-mismatch" };
      for (const { field, version, current } of stale) {
        Object.assign(conflict, { [`${current}Version`]: artifact[version], [current]: artifact[field] });
      }
      return conflict;
    }

    const reply = { success: true };
    const update = { t: "update-artifact", artifactId: artifact.id };
    for (const { field, version } of parts) {
      artifact[field] = changes[field];
      reply[version] = ++artifact[version];
      update[field] = { value: artifact[field], version: artifact[version] };
    }
    Object.assign(artifact, { seq: artifact.seq + 1, updatedAt: Date.now() });
    request.account.update(update);
    return reply;
  },

  "DELETE /v1/artifacts/:id"(request) {
    const { id } = artifactOf(request);
    request.account.artifacts.delete(id);
    request.account.update({ t: "delete-artifact", artifactId: id });
    return { success: true };
  },
};
