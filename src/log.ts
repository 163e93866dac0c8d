import { printable } from "./text";

export const LOG_LEVELS = ["debug", "info", "warn", "error"] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];

let threshold = LOG_LEVELS.indexOf("warn");

export function setLogLevel(level: LogLevel): void {
  threshold = LOG_LEVELS.indexOf(level);
}

/** Writes to stderr, since stdout carries the protocol. Never pass it a secret or a message body. */
export function log(level: LogLevel, message: string): void {
  if (LOG_LEVELS.indexOf(level) < threshold) return;
  process.stderr.write(`${new Date().toISOString()} ${level} ${printable(message)}\n`);
}

/** For work that nobody waits on. */
export function inBackground(what: string, work: Promise<unknown>): void {
  work.catch((error: Error) => log("info", `${what} failed: ${error.message}`));
}
