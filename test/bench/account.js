// The accounts that are measured. Texts and sizes vary with the seed.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { envelope, startRig, userMessage } from "../rig/index.js";

export const SIZES = {
  usual: { sessions: 400, live: 20, messages: 2_000, stateBytes: 5_000, diffBytes: 50_000 },
  large: { sessions: 4_000, live: 200, messages: 20_000, stateBytes: 1_000_000, diffBytes: 5_000_000 },
};

const WORDS = "fix the login test parser cache route build merge branch review schema token retry queue index".split(
  " ",
);
const MESSAGES_PER_TURN = 10;

export async function openAccount(size, seed) {
  let draws = 0;
  const below = (limit) => Bun.hash.xxHash32(String(draws++), seed) % limit;
  const words = (most) => Array.from({ length: 2 + below(most) }, () => WORDS[below(WORDS.length)]).join(" ");

  function turn() {
    const call = (name) => {
      const id = `toolu_${draws++}`;
      return [
        envelope({ t: "tool-call-start", call: id, name, args: { command: words(20) } }),
        envelope({ t: "tool-call-end", call: id }),
      ];
    };
    const text = envelope(
      { t: "text", text: words(120) },
      { usage: { input_tokens: below(9_000), output_tokens: 1 + below(900) } },
    );
    const ending = envelope({ t: "turn-end", status: "completed" });
    return [
      userMessage(words(30)),
      envelope({ t: "turn-start" }),
      ...["Read", "Edit", "Bash"].flatMap(call),
      text,
      ending,
    ];
  }
  const turns = (messages) => Array.from({ length: messages / MESSAGES_PER_TURN }, turn).flat();
  const names = (count) => Array.from({ length: count }, () => words(1));
  const details = () => ({
    title: words(4),
    path: `/home/dev/${WORDS[below(WORDS.length)]}`,
    metadata: { tools: names(30), slashCommands: names(30) },
  });

  const rig = await startRig();
  const computer = await rig.simulatedComputer({ host: "build-box" });
  await computer.seed(size.sessions - size.live, details);
  const live = await computer.seed(size.live - 2, () => ({ ...details(), live: true, history: turns(40) }));
  const answered = () => [
    `toolu_${draws++}`,
    { tool: "Bash", arguments: { command: words(1).padEnd(420) }, status: "approved" },
  ];
  const completedRequests = Object.fromEntries(Array.from({ length: size.stateBytes / 700 }, answered));
  return {
    rig,
    computer,
    live,
    words,
    /** One long transcript, and one large agent state. */
    long: await computer.session({ ...details(), history: turns(size.messages) }),
    stateful: await computer.session({ ...details(), history: turns(40), agentState: { completedRequests } }),

    writeChanges(folder) {
      const lines = Array.from({ length: size.diffBytes / 10 / 50 }, () => words(4).padEnd(48));
      for (let file = 0; file < 10; file++) writeFileSync(join(folder, `new-${file}.txt`), `${lines.join("\n")}\n`);
    },
  };
}
