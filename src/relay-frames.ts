import { asList, asObject, asText, parseJson } from "./json";

// Socket.IO 4 over Engine.IO 4, as far as the relay uses it: one text frame per packet, on the default namespace.

export type Frame =
  | { type: "open" | "ping" | "connected" | "closed" | "unknown" }
  | { type: "refused"; reason: string }
  | { type: "event"; name: unknown; argument: unknown; ackId?: number }
  | { type: "ack"; ackId: number; reply: unknown };

export function parseFrame(text: string): Frame {
  const [prefix = "", type, digits] = /^(4\d|\d)(\d{0,15})/.exec(text) ?? [];
  const payload = (): unknown => parseJson(text.slice(prefix.length));
  switch (type) {
    case "0":
      return { type: "open" };
    case "2":
      return { type: "ping" };
    case "40":
      return { type: "connected" };
    case "1":
    case "41":
      return { type: "closed" };
    case "42": {
      const [name, argument] = asList(payload());
      return { type: "event", name, argument, ackId: digits ? Number(digits) : undefined };
    }
    case "43":
      return digits ? { type: "ack", ackId: Number(digits), reply: asList(payload())[0] } : { type: "unknown" };
    case "44":
      return { type: "refused", reason: asText(asObject(payload()).message) ?? "refused" };
    default:
      return { type: "unknown" };
  }
}

export const frames = {
  pong: "3",
  connect: (auth: object): string => `40${JSON.stringify(auth)}`,
  event: (parts: unknown[], ackId?: number): string => `42${ackId ?? ""}${JSON.stringify(parts)}`,
  ack: (ackId: number, reply: unknown): string => `43${ackId}${JSON.stringify([reply])}`,
};
