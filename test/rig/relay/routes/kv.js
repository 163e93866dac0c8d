import { expectFields, expectLength, found, queryInteger, Refusal } from "../http.js";

// A deleted entry keeps its version, so creating the key again with -1 is a conflict.
const entryOf = (account, key) => account.kv.get(key) ?? { key, value: null, version: -1 };
const exists = ({ value }) => value !== null;

export const kvRoutes = {
  "GET /v1/kv/:key": ({ account, params }) => found([entryOf(account, params.key)].find(exists), "Key"),

  "GET /v1/kv"({ account, query }) {
    const limit = queryInteger(query, "limit", { max: 1000, fallback: 100 });
    const keys = [...account.kv.keys()].filter((key) => key.startsWith(query.get("prefix") ?? "")).sort();
    const entries = keys.map((key) => entryOf(account, key));
    return { items: entries.filter(exists).slice(0, limit) };
  },

  "POST /v1/kv/bulk": ({ account, body }) => ({
    values: expectLength(body, "keys", 100)
      .map((key) => entryOf(account, key))
      .filter(exists),
  }),

  "POST /v1/kv"({ account, body }) {
    const mutations = expectLength(body, "mutations", 100);
    for (const mutation of mutations) expectFields(mutation, { key: "string", value: "string?", version: "number" });

    const errors = mutations
      .filter(({ key, version }) => entryOf(account, key).version !== version)
      .map(({ key }) => ({ ...entryOf(account, key), error: "version-mismatch" }));
    if (errors.length) throw new Refusal(409, { success: false, errors });

    const changes = mutations.map(({ key, value, version }) => ({ key, value: value || null, version: version + 1 }));
    for (const change of changes) account.kv.set(change.key, change);
    account.update({ t: "kv-batch-update", changes });
    return { success: true, results: changes.map(({ key, version }) => ({ key, version })) };
  },
};
