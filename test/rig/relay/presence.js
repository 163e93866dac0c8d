// Heartbeats are forwarded at once, but the stored `active` and `activeAt` follow them only lazily.
import { accounts } from "./store.js";

const STORED_LAG_MS = 30_000;
const WRITE_BATCH_MS = 5_000;
const MUTE_MS = 60_000;
const SWEEP_MS = 60_000;
const GIVE_UP_MS = 600_000;

const unwrittenBeats = new Map();

const isRecent = (time) => typeof time === "number" && time >= Date.now() - GIVE_UP_MS;

export function sessionHeartbeat(account, { sid, time, thinking }) {
  const session = account.sessions.get(sid);
  if (!session || !isRecent(time) || session.mutedUntil > Date.now()) return;
  const activeAt = Math.min(time, Date.now());
  if (Math.abs(activeAt - session.activeAt) > STORED_LAG_MS) unwrittenBeats.set(session, activeAt);
  account.ephemeral({ type: "activity", id: sid, active: true, activeAt, thinking: thinking || false });
}

export function machineHeartbeat(account, { machineId, time }) {
  const machine = account.machines.get(machineId);
  if (!machine || !isRecent(time)) return;
  const activeAt = Math.min(time, Date.now());
  if (!machine.active || Math.abs(activeAt - machine.activeAt) > STORED_LAG_MS) unwrittenBeats.set(machine, activeAt);
  announceMachine(account, machineId, true, activeAt);
}

export function endSession(account, { sid, time }) {
  const session = account.sessions.get(sid);
  if (!session || !isRecent(time)) return;
  const now = Date.now();
  unwrittenBeats.delete(session);
  Object.assign(session, { active: false, activeAt: Math.min(time, now), updatedAt: now, mutedUntil: now + MUTE_MS });
  announceEnded(account, session);
}

export function announceMachine(account, id, active, activeAt = Date.now()) {
  account.ephemeral({ type: "machine-activity", id, active, activeAt });
}

function announceEnded(account, { id, activeAt }) {
  account.ephemeral({ type: "activity", id, active: false, activeAt, thinking: false });
}

export function startPresenceTimers() {
  setInterval(writeBeats, WRITE_BATCH_MS);
  setInterval(sweepSilentHosts, SWEEP_MS);
}

function writeBeats() {
  const updatedAt = Date.now();
  for (const [record, activeAt] of unwrittenBeats) Object.assign(record, { active: true, activeAt, updatedAt });
  unwrittenBeats.clear();
}

function sweepSilentHosts() {
  for (const account of accounts.values()) {
    for (const session of deactivateSilent(account.sessions)) announceEnded(account, session);
    for (const { id, activeAt } of deactivateSilent(account.machines)) announceMachine(account, id, false, activeAt);
  }
}

function deactivateSilent(records) {
  const silent = [...records.values()].filter(({ active, activeAt }) => active && !isRecent(activeAt));
  return silent.map((record) => Object.assign(record, { active: false, updatedAt: Date.now() }));
}
