// How each agent words a turn on the wire, and its quirks. The message methods return the bodies to post.
import { randomUUID } from "node:crypto";
import { acpMessage, agentEvent, envelope, shortId } from "../messages.js";

const USAGE = { input_tokens: 100, output_tokens: 10 };

export function dialectFor(session) {
  return ({ claude, gemini }[session.flavor] ?? codex)(session);
}

function toolStartEvent({ id, name, input }) {
  const title = input.description ?? `${name} call`;
  return { t: "tool-call-start", call: id, name, title, description: title, args: input };
}

const readyIf = (isIdle) => (isIdle ? [agentEvent({ type: "ready" })] : []);

/** Codex and Gemini read only `decision`, and take a refusal without one as an abort. */
const byDecision = {
  carriesOnAfter: ({ decision }) => decision === "denied",
  recordOf({ approved, decision }) {
    if (approved) return { decision: decision === "approved_for_session" ? decision : "approved" };
    return { decision: decision === "denied" ? decision : "abort" };
  },
};

function claude() {
  // A turn opens with its first output, and one that was cut short stays open for the next prompt.
  let turn;
  function inTurn(ev, fields) {
    if (turn) return [envelope(ev, { turn, ...fields })];
    turn = shortId();
    return [envelope({ t: "turn-start" }, { turn }), ...inTurn(ev, fields)];
  }
  const newCallId = () => `toolu_${shortId()}`;

  return {
    stopsSilently: true,
    announcesAbort: true,
    pushesRequests: true,
    newCallId,
    carriesOnAfter: () => false,
    recordOf: ({ reason, mode, allowTools }) => ({ reason, mode, allowTools }),
    shellCall: (command) => ({
      id: newCallId(),
      name: "Bash",
      input: { command, description: "Run the command" },
      preamble: "Running it.",
    }),

    begin: () => [],
    text: (text) => inTurn({ t: "text", text }, { claudeUuid: randomUUID(), usage: USAGE }),
    toolStart: (call) => inTurn(toolStartEvent(call), { usage: USAGE }),
    toolEnd: ({ id }) => inTurn({ t: "tool-call-end", call: id }),
    end({ mergedPrompt }) {
      const bodies = inTurn({ t: "turn-end", status: "completed" });
      turn = undefined;
      return mergedPrompt ? [...bodies, envelope({ t: "text", text: mergedPrompt }, { role: "user" })] : bodies;
    },
  };
}

function codex({ path: cwd, metadata }) {
  let turn;
  const newCallId = () => `${metadata.codexThreadId}:call_${randomUUID()}`;

  return {
    ...byDecision,
    newCallId,
    shellCall(script) {
      const command = `/bin/bash -lc '${script}'`;
      const input = { command, cwd, description: command };
      return { id: newCallId(), name: "CodexBash", input, requestInput: { command: [command], cwd } };
    },

    begin() {
      turn = shortId();
      return [envelope({ t: "turn-start" }, { turn })];
    },
    text: (text) => [envelope({ t: "text", text }, { turn }), envelope({ t: "service", text: "" }, { usage: USAGE })],
    toolStart: (call) => [envelope(toolStartEvent(call), { turn })],
    toolEnd: ({ id }) => [envelope({ t: "tool-call-end", call: id }, { turn })],
    end: ({ isIdle }) => [envelope({ t: "turn-end", status: "completed" }, { turn }), ...readyIf(isIdle)],
  };
}

/** No Gemini turn was recorded. This follows the CLI's source. */
function gemini() {
  const marked = (data) => acpMessage({ ...data, id: randomUUID() });

  return {
    ...byDecision,
    abortEmptiesQueue: true,
    newCallId: randomUUID,
    carriesOnAfter: () => false,
    shellCall: (command) => ({ id: randomUUID(), name: "GeminiBash", input: { command } }),

    begin: () => [marked({ type: "task_started" })],
    text: (message) => [marked({ type: "message", message })],
    toolStart: ({ id, name, input }) => [marked({ type: "tool-call", callId: id, name, input })],
    toolEnd: ({ id }) => [marked({ type: "tool-result", callId: id, output: "" })],
    end: ({ isIdle, wasAborted }) => [
      ...(wasAborted ? [marked({ type: "turn_aborted" })] : []),
      marked({ type: "task_complete" }),
      ...readyIf(isIdle),
    ],
  };
}
