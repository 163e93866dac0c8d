import { lazy } from "./waiting";

// `process.stdout` loads Node's streams, which would take a fifth of the launch.
const sink = lazy(() => Bun.stdout.writer());

/** Resolves once the reader has taken the text and all before it. Rejects if the reader has gone. */
export async function writeOut(text: string): Promise<void> {
  await Promise.all([sink().write(text), sink().flush()]);
}
