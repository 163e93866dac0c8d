import { asObject, type Json } from "./json";
import type { Relay } from "./relay";
import type { Channel } from "./relay-channel";
import type { Sealed } from "./relay-vault";

const HEARTBEAT_MS = 2_000;

/** Plays the part of a session's process: sends its heartbeats and takes its calls. Returns how to stop. */
export function hostSession(
  relay: Relay,
  channel: Channel,
  methods: Record<string, (params: Json) => void>,
): () => void {
  const { socket } = relay;
  const handlers = new Map(Object.entries(methods).map(([name, handler]) => [`${channel.id}:${name}`, handler]));
  const beat = (): void => socket.emit("session-alive", { sid: channel.id, time: Math.round(relay.http.now()) });
  const announce = (event: string): void => {
    for (const method of handlers.keys()) socket.emit(event, { method });
  };

  const timer = setInterval(beat, HEARTBEAT_MS);
  const stopAnnouncing = socket.connectionChanged.listen(() => announce("rpc-register"));
  const stopAnswering = socket.events.listen(({ name, argument, reply }) => {
    const { method, params } = asObject(argument);
    const handler = name === "rpc-request" && handlers.get(String(method));
    if (!handler) return;
    // Anyone with a token can call; only the account's key makes readable parameters.
    const opened = channel.vault.open(params as Sealed);
    reply(channel.vault.seal({}));
    if (opened) handler(asObject(opened));
  });
  announce("rpc-register");
  beat();

  return () => {
    clearInterval(timer);
    stopAnnouncing();
    stopAnswering();
    announce("rpc-unregister");
  };
}
