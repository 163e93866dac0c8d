// Timers overshoot by a millisecond or so, so the last stretch is spent turning the event loop instead.
const SPIN_MS = 1.5;

/** Returns a function that runs each action `delayMs` after it was handed in, in order. */
export function delayLine(delayMs) {
  if (delayMs === 0) return (action) => action();
  const queue = [];

  function advance() {
    while (queue.length && queue[0].dueAt <= performance.now()) queue.shift().action();
    if (queue.length === 0) return;
    const remaining = queue[0].dueAt - performance.now();
    if (remaining > SPIN_MS + 1) setTimeout(advance, remaining - SPIN_MS);
    else setImmediate(advance);
  }

  return (action) => {
    if (queue.push({ dueAt: performance.now() + delayMs, action }) === 1) advance();
  };
}
