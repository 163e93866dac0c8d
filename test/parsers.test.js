// Seeded property tests of the parsers that we wrote.
import { describe, expect, test } from "bun:test";
import { Decoder, Encoder, PacketType } from "socket.io-parser";
import { parseSecret } from "../src/credentials.ts";
import { frames, parseFrame } from "../src/relay-frames.ts";
import { seqInCursor } from "../src/session-messages.ts";
import { readCursor, writeCursor } from "../src/session-watch.ts";
import { readEntries } from "../src/transcript.ts";
import { garbled, MESSAGE_BODIES, mutated, RECORDED_EVENTS } from "./faults/mutations.js";
import { seeded } from "./faults/random.js";

const CASES = 3_000;

/** The title is the seed, so a failure repeats. */
function property(title, check) {
  const random = seeded(title);
  test(title, () => {
    for (let count = 0; count < CASES; count++) check(random);
  }, 60_000);
}

const asJson = (value) => JSON.parse(JSON.stringify(value));
const word = (random, length) => Array.from({ length }, () => random.below(36).toString(36)).join("");

describe("socket frames", () => {
  const anyArgument = (random) => asJson(mutated(random.pick(RECORDED_EVENTS)[1], random) ?? null);
  const anyAckId = (random) => random.below(10 ** random.between(1, 9));
  const encoded = (packet) => `4${new Encoder().encode({ nsp: "/", ...packet })[0]}`;

  function decoded(frame) {
    let packet;
    new Decoder().on("decoded", (read) => (packet = read)).add(frame.slice(1));
    return packet;
  }

  property("we read what Socket.IO writes", (random) => {
    const [argument, id] = [anyArgument(random), anyAckId(random)];
    const ackId = random.pick([id, undefined]);
    const event = encoded({ type: PacketType.EVENT, id: ackId, data: ["update", argument] });
    expect(parseFrame(event)).toEqual({ type: "event", name: "update", argument, ackId });
    const ack = encoded({ type: PacketType.ACK, id, data: [argument] });
    expect(parseFrame(ack)).toEqual({ type: "ack", ackId: id, reply: argument });
  });

  property("Socket.IO reads what we write", (random) => {
    const [argument, id] = [anyArgument(random), anyAckId(random)];
    const data = ["rpc-call", argument];
    expect(decoded(frames.event(data, id))).toEqual({ type: PacketType.EVENT, nsp: "/", id, data });
    expect(decoded(frames.ack(id, argument))).toEqual({ type: PacketType.ACK, nsp: "/", id, data: [argument] });
  });

  property("a garbled frame is still some frame", (random) => {
    const frame = random.pick(["2", "40{}", '44{"message":"no"}', "4312[{}]", '427["a",{}]', "42[]"]);
    const { type, ackId = 0 } = parseFrame(garbled(frame, random));
    expect(type).toBeString();
    expect(Number.isSafeInteger(ackId)).toBe(true);
  });
});

describe("transcripts", () => {
  const stamp = { seq: 7, storedAt: 1_000, seenAt: 5 };
  const TYPES = { name: "string", ref: "string", subagent: "string", queued: "boolean", settings: "object" };

  property("a damaged message gives well-formed entries or none", (random) => {
    const body = asJson(mutated(random.pick(MESSAGE_BODIES), random) ?? null);
    for (const entry of readEntries(body, stamp)) {
      expect(entry).toMatchObject({ ...stamp, kind: expect.any(String), text: expect.any(String) });
      expect(entry.time).toBeFinite();
      expect([undefined, "completed", "failed", "interrupted"]).toContain(entry.outcome);
      for (const [field, type] of Object.entries(TYPES)) expect(["undefined", type]).toContain(typeof entry[field]);
      for (const count of Object.values(entry.usage ?? {})) expect(count).toBeNumber();
    }
  });

  property("fields that Happy may add change nothing", (random) => {
    const body = random.pick(MESSAGE_BODIES);
    const extra = { [`new_${word(random, 5)}`]: mutated({ type: "text", text: "extra" }, random) };
    const extended = { ...body, ...extra, content: { ...body.content, ...extra } };
    expect(readEntries(extended, stamp)).toEqual(readEntries(body, stamp));
  });
});

describe("secrets", () => {
  function backupKey(secret) {
    const bits = [...secret].map((byte) => byte.toString(2).padStart(8, "0")).join("");
    const letterFor = (five) => "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[Number.parseInt(five.padEnd(5, "0"), 2)];
    return bits
      .match(/.{1,5}/g)
      .map(letterFor)
      .join("");
  }

  function asTyped(key, random) {
    const lookalike = (letter) => (random.chance(0.5) && { O: "0", I: "1", B: "8", G: "9" }[letter]) || letter;
    const text = [...key]
      .map(lookalike)
      .join("")
      .match(/.{1,5}/g)
      .join(random.pick(["-", " ", "", "–", " - ", "\n"]));
    return random.chance(0.5) ? text : text.toLowerCase();
  }

  const spellings = (bytes, random) => [
    bytes.toString("base64"),
    bytes.toString("base64url"),
    asTyped(backupKey(bytes), random),
  ];

  property("every spelling gives the same 32 bytes", (random) => {
    const secret = random.bytes(32);
    const [before, after] = random.pick(["||", " ||\r\n", '"||"', "\ufeff||"]).split("||");
    for (const text of spellings(secret, random)) expect(parseSecret(before + text + after)).toEqual(secret);
  });

  property("a secret that is a byte short or long is refused", (random) => {
    for (const text of spellings(random.bytes(random.pick([31, 33])), random)) {
      expect(parseSecret(text)).toBeUndefined();
    }
  });

  property("a garbled secret is refused or has 32 bytes", (random) => {
    const parsed = parseSecret(garbled(random.pick(spellings(random.bytes(32), random)), random));
    expect([undefined, 32]).toContain(parsed?.length);
  });
});

describe("cursors", () => {
  function anyCursor(random) {
    const anyMark = () => ({
      seq: random.below(2 ** 31),
      trouble: random.pick(["", "stalled", "offline", "stopped"]),
      requests: Array.from({ length: random.below(3) }, () => word(random, 6)),
    });
    const marks = new Map(Array.from({ length: random.below(4) }, () => [word(random, 25), anyMark()]));
    return { newestCreatedAt: random.below(2 ** 32) * 1000, marks };
  }

  function readOrRefusal(read, text) {
    try {
      return { value: read(text) };
    } catch (error) {
      expect(error.code).toBe("invalid_arguments");
      return {};
    }
  }

  property("a watch cursor survives the round trip", (random) => {
    const cursor = anyCursor(random);
    expect(readCursor(writeCursor(cursor))).toEqual(cursor);
  });

  property("a garbled watch cursor is refused, or is a cursor", (random) => {
    const { value } = readOrRefusal(readCursor, garbled(writeCursor(anyCursor(random)), random));
    if (value) expect(readCursor(writeCursor(value))).toEqual(value);
  });

  property("a garbled message cursor is refused, or is a number", (random) => {
    const { value = 0 } = readOrRefusal(seqInCursor, garbled(`m${random.below(1e6)}`, random));
    expect(Number.isSafeInteger(value)).toBe(true);
  });
});
