// Just enough HTTP/1.1 and WebSocket to see what passes through a TCP connection.
import { STATUS_CODES } from "node:http";

const BLANK_LINE = "\r\n\r\n";

/** The first request in `bytes`, with its raw body and its length on the wire; nothing if it is incomplete. */
export function readRequest(bytes) {
  const headEnd = bytes.indexOf(BLANK_LINE);
  if (headEnd < 0) return;
  const [requestLine, ...headerLines] = bytes.toString("latin1", 0, headEnd).split("\r\n");
  const [method, path] = requestLine.split(" ");
  const pairs = headerLines.map((line) => /^([^:]*):?\s*(.*)$/.exec(line));
  const headers = Object.fromEntries(pairs.map(([, name, value]) => [name.toLowerCase(), value]));

  const bodyStart = headEnd + BLANK_LINE.length;
  const isChunked = headers["transfer-encoding"] === "chunked";
  const length = isChunked ? endOfChunks(bytes, bodyStart) : bodyStart + Number(headers["content-length"] ?? 0);
  if (length <= bytes.length) return { method, path, headers, body: bytes.subarray(bodyStart, length), length };
}

function endOfChunks(bytes, start) {
  for (let offset = start; ; ) {
    const lineEnd = bytes.indexOf("\r\n", offset);
    if (lineEnd < 0) return Infinity;
    const size = Number.parseInt(bytes.toString("latin1", offset, lineEnd), 16);
    offset = lineEnd + 2 + size + 2;
    if (!size) return offset;
  }
}

function httpMessage(firstLine, headers, body) {
  const lines = [firstLine, ...Object.entries(headers).map(([name, value]) => `${name}: ${value}`)];
  return Buffer.concat([Buffer.from(lines.join("\r\n") + BLANK_LINE, "latin1"), body]);
}

export const writeRequest = ({ method, path, headers, body }) =>
  httpMessage(`${method} ${path} HTTP/1.1`, headers, body);

export function writeResponse({ status, body = {}, headers }) {
  const isText = typeof body === "string";
  const bytes = Buffer.from(isText ? body : JSON.stringify(body));
  const described = { "content-type": isText ? "text/html" : "application/json", "content-length": bytes.length };
  return httpMessage(`HTTP/1.1 ${status} ${STATUS_CODES[status]}`, { ...described, ...headers }, bytes);
}

export const statusOf = (response) => Number(response.toString("latin1", 9, 12));

export const afterHead = (response) => response.subarray(response.indexOf(BLANK_LINE) + BLANK_LINE.length);

/** The complete text frames in one direction of a WebSocket, from its `{at, bytes}` chunks. */
export function textFrames(chunks) {
  const frames = [];
  let unread = Buffer.alloc(0);
  for (const { at, bytes } of chunks) {
    unread = Buffer.concat([unread, bytes]);
    for (let frame = readFrame(unread); frame; frame = readFrame(unread)) {
      if (frame.isText) frames.push({ at, text: frame.payload.toString() });
      unread = unread.subarray(frame.length);
    }
  }
  return frames;
}

export function writeTextFrame(text) {
  const payload = Buffer.from(text);
  if (payload.length < 126) return Buffer.concat([Buffer.of(0x81, payload.length), payload]);
  const isShort = payload.length < 2 ** 16;
  const size = Buffer.alloc(8);
  size.writeBigUInt64BE(BigInt(payload.length));
  return Buffer.concat([Buffer.of(0x81, isShort ? 126 : 127), size.subarray(isShort ? 6 : 0), payload]);
}

function readFrame(bytes) {
  if (bytes.length < 2) return;
  const shortSize = bytes[1] & 0x7f;
  const maskStart = { 126: 4, 127: 10 }[shortSize] ?? 2;
  const isMasked = bytes[1] & 0x80;
  const start = maskStart + (isMasked ? 4 : 0);
  if (bytes.length < start) return;

  const size = shortSize < 126 ? shortSize : shortSize === 126 ? bytes.readUInt16BE(2) : bytes.readUIntBE(4, 6);
  if (bytes.length < start + size) return;
  const raw = bytes.subarray(start, start + size);
  const payload = isMasked ? raw.map((byte, index) => byte ^ bytes[maskStart + (index % 4)]) : raw;
  return { isText: (bytes[0] & 0x0f) === 1, payload, length: start + size };
}
