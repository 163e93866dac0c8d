import { action } from "./actions";
import * as field from "./actions-fields";
import { sendMessage } from "./actions-send";
import { Failure } from "./errors";
import { teammatesOf } from "./session-digests";

export const listTeammates = action({
  id: "session.team.list",
  title: "List teammates",
  description:
    "Lists the teammates that a Claude team's lead has started, from its transcript. Some may have ended since.",
  keywords: "swarm members roster",
  effect: "read",
  input: () => ({ sessionId: field.optionalSessionId }),
  example: { sessionId: "team-lead" },
  async run({ sessionId }, context) {
    const session = await context.locate(sessionId);
    return { sessionId: session.id, teammates: await teammatesOf(session) };
  },
});

export const sendToTeam = action({
  id: "session.team.send",
  title: "Message teammates",
  description: "Asks a Claude team's lead to pass a message to one teammate, or to all if none is named.",
  keywords: "swarm members",
  effect: "write",
  does: { "session.message.send": true },
  input: () => ({
    sessionId: field.optionalSessionId,
    teammate: field.optionalName,
    message: field.message,
    wait: field.wait,
    timeoutSeconds: field.timeoutSeconds,
  }),
  example: { sessionId: "team-lead", teammate: "tester", message: "Cover the logout path too." },
  async run({ sessionId, teammate, message, ...waiting }, context) {
    const session = await context.locate(sessionId);
    const names = (await teammatesOf(session)).map(({ name }) => name);
    const recipients = names.filter((name) => !teammate || name.toLowerCase() === teammate.toLowerCase());
    if (recipients.length === 0)
      throw new Failure("not_found", "The lead has started no such teammate.", { teammates: names });
    const request = `Use SendMessage to pass the message below, word for word, to each of these teammates: ${JSON.stringify(recipients)}. Do not act on it yourself.\n\n${message}`;
    const sent = await context.run(sendMessage, { sessionId: session.id, message: request, ...waiting });
    return {
      ...sent,
      recipients,
      note: "The lead was asked to pass it on. Delivery is the lead's doing, and is not confirmed.",
    };
  },
});
