// The account's small collections: profile, settings, push tokens, vendor tokens, usage and feed.
import { crash, expectFields, found, invalid } from "../http.js";
import { newId } from "../store.js";

const VENDORS = ["openai", "anthropic", "gemini"];
const PERIOD_SECONDS = { hour: 3600, day: 86_400 };

function vendorOf({ vendor }) {
  if (!VENDORS.includes(vendor)) throw invalid("params/vendor Invalid option");
  return vendor;
}

/** A report replaces the earlier one with the same session and key, but stays dated to the first. */
export function storeUsage(account, { key, sessionId, tokens, cost }) {
  if (!key || typeof tokens?.total !== "number" || typeof cost?.total !== "number") {
    return { success: false, error: "Invalid usage report" };
  }
  if (sessionId && !account.sessions.has(sessionId)) return { success: false, error: "Session not found" };
  const now = Date.now();
  const slot = `${sessionId} ${key}`;
  const { id = newId(), createdAt = now } = account.usageReports.get(slot) ?? {};
  account.usageReports.set(slot, { id, createdAt, sessionId, tokens, cost });
  if (sessionId) account.ephemeral({ type: "usage", id: sessionId, key, tokens, cost, timestamp: now });
  return { success: true, reportId: id, createdAt, updatedAt: now };
}

function sumByPeriod(reports, seconds) {
  const periods = new Map();
  for (const report of reports) {
    const timestamp = Math.floor(report.createdAt / 1000 / seconds) * seconds;
    const period = periods.get(timestamp) ?? { timestamp, tokens: {}, cost: {}, reportCount: 0 };
    for (const kind of ["tokens", "cost"]) {
      for (const [name, amount] of Object.entries(report[kind]))
        period[kind][name] = (period[kind][name] ?? 0) + amount;
    }
    period.reportCount++;
    periods.set(timestamp, period);
  }
  return [...periods.values()];
}

export const accountRoutes = {
  "GET /v1/account/profile": ({ account }) => ({
    id: account.id,
    timestamp: Date.now(),
    firstName: null,
    lastName: null,
    username: null,
    avatar: null,
    github: null,
    connectedServices: [...account.vendorTokens.keys()],
  }),

  "GET /v1/account/settings": ({ account: { settings } }) => ({
    settings: settings.value,
    settingsVersion: settings.version,
  }),

  "POST /v1/account/settings"({ account, body }) {
    const { settings, expectedVersion } = expectFields(body, { settings: "string?", expectedVersion: "number" });
    const { value: currentSettings, version: currentVersion } = account.settings;
    if (expectedVersion !== currentVersion) {
      return { success: false, error: "version-mismatch", currentVersion, currentSettings };
    }
    account.settings = { value: settings, version: currentVersion + 1 };
    account.update({ t: "update-account", id: account.id, settings: account.settings });
    return { success: true, version: account.settings.version };
  },

  "GET /v1/push-tokens": ({ account }) => ({ tokens: [...account.pushTokens.values()].reverse() }),

  "POST /v1/push-tokens"({ account, body }) {
    const { token } = expectFields(body, { token: "string" });
    const known = account.pushTokens.get(token) ?? { id: newId(), token, createdAt: Date.now() };
    account.pushTokens.set(token, { ...known, updatedAt: Date.now() });
    return { success: true };
  },

  "DELETE /v1/push-tokens/:token"({ account, params }) {
    account.pushTokens.delete(params.token);
    return { success: true };
  },

  "GET /v1/connect/tokens": ({ account }) => ({
    tokens: [...account.vendorTokens].map(([vendor, token]) => ({ vendor, token })),
  }),

  "GET /v1/connect/:vendor/token": ({ account, params }) => ({
    token: account.vendorTokens.get(vendorOf(params)) ?? null,
  }),

  "POST /v1/connect/:vendor/register"({ account, params, body }) {
    account.vendorTokens.set(vendorOf(params), expectFields(body, { token: "string" }).token);
    return { success: true };
  },

  "DELETE /v1/connect/:vendor"({ account, params }) {
    if (!account.vendorTokens.delete(vendorOf(params))) throw crash();
    return { success: true };
  },

  "POST /v1/usage/query"({ account, body = {} }) {
    expectFields(body, { sessionId: "string?", startTime: "number?", endTime: "number?" });
    const { sessionId, startTime, endTime } = body;
    const groupBy = body.groupBy ?? "day";
    if (!PERIOD_SECONDS[groupBy]) throw invalid("body/groupBy Invalid option");
    if ([startTime, endTime].some((time) => typeof time === "number" && !(Number.isInteger(time) && time > 0))) {
      throw invalid("body Times must be positive whole seconds");
    }
    if (sessionId) found(account.sessions.get(sessionId), "Session");

    const reports = [...account.usageReports.values()]
      .filter((report) => !sessionId || report.sessionId === sessionId)
      .filter(({ createdAt }) => createdAt >= (startTime ?? 0) * 1000 && createdAt <= (endTime ?? Infinity) * 1000);
    return { usage: sumByPeriod(reports, PERIOD_SECONDS[groupBy]), groupBy, totalReports: reports.length };
  },

  "GET /v1/feed": () => ({ items: [], hasMore: false }),
};
