import { asObject, parseJson } from "./json";

/** An answer that is ready this soon goes out whole. A slower one is streamed, starting now. */
const STREAM_AFTER_MS = 25;

/** Passes the SDK's event stream on: as it is, or as plain JSON for a client that cannot read events. */
export async function relayEvents(
  { body, headers }: Response,
  asEvents: boolean,
  hungUp: AbortSignal,
  onEnd: (abandoned: boolean) => void,
): Promise<Response> {
  if (!asEvents) headers.set("content-type", "application/json");
  // Bun holds the headers back until there is a first byte.
  const opening = Buffer.from(asEvents ? ": open\n\n" : "\n");
  const early: Uint8Array[] = [];
  let stream: ReadableStreamDefaultController<Uint8Array> | undefined;

  const sink = new WritableStream<Uint8Array>({
    write(event) {
      const chunk = asEvents ? event : asJson(event);
      if (stream) stream.enqueue(chunk);
      else early.push(chunk);
    },
  });
  let ended = false;
  const end = (abandoned: boolean): void => {
    ended = true;
    onEnd(abandoned);
    if (!abandoned) stream?.close();
  };
  const piping = body?.pipeTo(sink, { signal: hungUp }).then(
    () => end(false),
    () => end(true),
  );

  await Promise.race([piping, Bun.sleep(STREAM_AFTER_MS)]);
  if (ended) return new Response(Buffer.concat(early), { headers });
  const rest = new ReadableStream<Uint8Array>({
    start(controller) {
      stream = controller;
      controller.enqueue(Buffer.concat([opening, ...early]));
    },
  });
  return new Response(rest, { headers });
}

/** Keep-alives and notifications become the white space that JSON allows. */
function asJson(event: Uint8Array): Buffer {
  const data = /^data: (.*)$/ms.exec(Buffer.from(event).toString())?.[1];
  return Buffer.from(data && !("method" in asObject(parseJson(data))) ? `${data.trimEnd()}\n` : "\n");
}
