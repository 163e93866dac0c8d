import { Failure } from "./errors";

/** Tells whoever listens that something changed. */
export class Changes<T = void> {
  private readonly listeners = new Set<(value: T) => void>();

  listen(listener: (value: T) => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  emit(value: T): void {
    for (const listener of this.listeners) listener(value);
  }
}

export interface Patience {
  ms: number;
  signal?: AbortSignal;
}

interface Source {
  listen(listener: () => void): () => void;
}

/** Resolves with the first truthy result of `check`, tried now and on every change; with undefined on a timeout. */
export function until<T>(sources: Source[], check: () => T | false | undefined, { ms, signal }: Patience) {
  return new Promise<T | undefined>((resolve, reject) => {
    const stops = sources.map((source) => source.listen(attempt));
    const timer = setTimeout(() => finish(resolve, undefined), Math.max(0, ms));
    signal?.addEventListener("abort", attempt);
    attempt();

    function attempt(): void {
      try {
        if (signal?.aborted) throw new Failure("cancelled", "The call was cancelled.");
        const result = check();
        if (result) finish(resolve, result);
      } catch (error) {
        finish(reject, error);
      }
    }

    function finish<V>(settle: (value: V) => void, value: V): void {
      for (const stop of stops) stop();
      clearTimeout(timer);
      signal?.removeEventListener("abort", attempt);
      settle(value);
    }
  });
}

/** A pause that doubles with each attempt, with jitter so that many clients do not return at once. */
export function backoffMs(attempt: number, capMs: number): number {
  return Math.min(capMs, 100 * 2 ** attempt) * (0.5 + Math.random() / 2);
}

/** Runs jobs one after another, in the order they were added. */
export class Queue {
  private last: Promise<unknown> = Promise.resolve();

  add<T>(job: () => Promise<T>): Promise<T> {
    const result = this.last.then(job);
    this.last = result.catch(() => {});
    return result;
  }
}

/** Lets callers that overlap share one run of `job`. */
export function shared<T>(job: () => Promise<T>): () => Promise<T> {
  let running: Promise<T> | undefined;
  return () => {
    running ??= job().finally(() => {
      running = undefined;
    });
    return running;
  };
}

/** Computes a value when it is first asked for. */
export function lazy<T>(compute: () => T): () => T {
  let memo: { value: T } | undefined;
  return () => {
    memo ??= { value: compute() };
    return memo.value;
  };
}

const REREAD_MS = 100;

/** Reads something again after changes, at a bounded rate, and reports it whenever it differs. Returns how to stop. */
export function onChangeOf<T>(
  source: Source,
  read: () => Promise<T>,
  first: T,
  report: (value: T | undefined) => void,
): () => void {
  let last: T | undefined = first;
  let timer: Timer | undefined;
  const reread = async (): Promise<void> => {
    timer = undefined;
    const value = await read().catch(() => undefined);
    if (!Bun.deepEquals(value, last)) report(value);
    last = value;
  };
  const stopListening = source.listen(() => {
    timer ??= setTimeout(reread, REREAD_MS);
  });
  return () => {
    stopListening();
    clearTimeout(timer);
  };
}
