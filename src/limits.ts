/** Input past these is refused before any work is done. docs/reliability.md states them. */
export const LIMITS = {
  messageBytes: 1_000_000,
  requestBytes: 4_000_000,
  lineChars: 10_000_000,
  nesting: 32,
  sessionsPerWatch: 500,
  openWaits: 1_000,
  mcpSessions: 200,
  waitSeconds: 3_600,
  imageBytes: 10_000_000,
  imagesPerMessage: 10,
  /** The relay disconnects whoever sends it a larger socket frame. */
  frameBytes: 1_000_000,
} as const;

/** About how much text one result carries by default. */
export const RESULT_CHARS = 8_000;
