const PATIENCE_MS = 30_000;

/** Lets callers await a condition on some state. The state's owner calls `changed()` after each change. */
export class Watchers {
  #checks = new Set();

  changed() {
    for (const check of this.#checks) check();
  }

  /** Resolves with the first truthy result of `probe`. `describe` names what was awaited, should it never come. */
  until(probe, describe, timeoutMs = PATIENCE_MS) {
    let check;
    let timer;
    return new Promise((resolve, reject) => {
      const settle = (outcome, value) => {
        this.#checks.delete(check);
        clearTimeout(timer);
        outcome(value);
      };
      check = () => {
        try {
          const result = probe();
          if (result) settle(resolve, result);
        } catch (error) {
          settle(reject, error);
        }
      };
      timer = setTimeout(() => settle(reject, new Error(`Waited ${timeoutMs} ms for ${describe()}`)), timeoutMs);
      this.#checks.add(check);
      check();
    });
  }
}
