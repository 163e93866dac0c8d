import { Watchers } from "../waiting.js";

/** The named gates behind `[[hold NAME]]`. A released gate stays open, so each name serves once. */
export class Gates {
  #gates = new Map();
  #watchers = new Watchers();

  #gate(name) {
    if (!this.#gates.has(name)) this.#gates.set(name, { isOpen: false, waiting: new Set() });
    return this.#gates.get(name);
  }

  /** Blocks an agent until the gate is released. Rejects if the agent is interrupted first. */
  async hold(name, signal) {
    const gate = this.#gate(name);
    signal.throwIfAborted();
    if (gate.isOpen) return;
    await new Promise((resolve, reject) => {
      gate.waiting.add(resolve);
      signal.addEventListener("abort", () => {
        gate.waiting.delete(resolve);
        reject(signal.reason);
      });
      this.#watchers.changed();
    });
  }

  async holding(name, count = 1) {
    const gate = this.#gate(name);
    if (gate.isOpen) throw new Error(`"${name}" was already released; use a new name`);
    await this.#watchers.until(
      () => gate.waiting.size >= count,
      () => `${count} agent(s) to reach [[hold ${name}]]`,
    );
  }

  release(name) {
    const gate = this.#gate(name);
    gate.isOpen = true;
    for (const resume of gate.waiting) resume();
  }
}
