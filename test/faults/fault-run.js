// Assistants work through the binary while the network and the relay fail. The phone then checks what they were told.
import { Assistant } from "./assistant.js";
import { seeded } from "./random.js";
import { Weather } from "./weather.js";

const AGENTS = ["claude", "codex", "claude", "gemini"];

export function assistantsFor(mcp, sessions, seed) {
  return sessions.map((session, index) => new Assistant(mcp, session, seeded(`${seed} assistant ${index}`)));
}

/** Live sessions of every agent, in both encryptions. */
export function seedSessions(computer, count) {
  return computer.seed(count, (index) => ({
    live: true,
    flavor: AGENTS[index % AGENTS.length],
    encryption: index % 3 === 0 ? "legacy" : "dataKey",
  }));
}

/** Goes on until there have been `operations` sends and answers, and every kind of outage has struck. */
export async function runFaults(rig, { seed, sessions, operations, ...climate }) {
  const computer = await rig.simulatedComputer();
  const [witness, ...workers] = await seedSessions(computer, sessions + 1);
  const proxy = await rig.proxy({ records: false });
  const mcp = await rig.mcp({ env: { HAPPY_SERVER_URL: proxy.url } });
  await mcp.call("list_sessions");

  const assistants = assistantsFor(mcp, workers, seed);
  const total = (count) => assistants.reduce((sum, assistant) => sum + count(assistant), 0);
  const weather = new Weather({ rig, proxy, mcp, witness });
  const finished = new AbortController();
  const isOver = () => weather.isThorough && total((assistant) => assistant.operations) >= operations;

  async function work(assistant) {
    try {
      while (!isOver()) await assistant.doOneJob();
      await assistant.audit(rig.phone);
    } catch (error) {
      assistant.violations.push(`${assistant.session.flavor} ${assistant.session.id}: ${error.message}`);
    }
  }

  await Promise.all([
    Promise.all(assistants.map(work)).then(() => finished.abort()),
    weather.rage({ seed, ...climate }, finished.signal),
  ]);
  return {
    sends: total(({ sent }) => sent.length),
    answers: total(({ verdicts }) => verdicts.size),
    repeatedAnswers: total(({ session, verdicts }) => session.answers.length - verdicts.size),
    faults: weather.counts,
    recoveries: weather.recoveries,
    failures: assistants.flatMap(({ failures }) => failures),
    violations: assistants.flatMap(({ violations }) => violations),
    log: mcp.stderr(),
  };
}
