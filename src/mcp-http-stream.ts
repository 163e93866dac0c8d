import { asObject, parseJson } from "./json";

/** An answer that is ready this soon goes out whole. A slower one is streamed, starting now. */
const STREAM_AFTER_MS = 25;

/** Passes the SDK's event stream on: as it is, or as plain JSON for a client that cannot read events. */
export async function relayEvents(
  reader: { read(): Promise<{ value?: Uint8Array }>; cancel(): Promise<void> },
  headers: Headers,
  asEvents: boolean,
  onEnd: (abandoned: boolean) => void,
): Promise<Response> {
  if (!asEvents) headers.set("content-type", "application/json");
  const next = async (): Promise<Uint8Array | string | undefined> => {
    const { value } = await reader.read();
    if (asEvents || !value) return value;
    // Keep-alives and notifications become the white space that JSON allows.
    const data = /^data: (.*)$/ms.exec(Buffer.from(value).toString())?.[1] ?? "";
    return "method" in asObject(parseJson(data)) ? "\n" : data || "\n";
  };

  const ready: (Uint8Array | string)[] = [];
  let timer: Timer | undefined;
  const late = new Promise<"late">((resolve) => {
    timer = setTimeout(resolve, STREAM_AFTER_MS, "late");
  });
  let pending = next();
  for (let chunk = await Promise.race([pending, late]); chunk !== "late"; chunk = await Promise.race([pending, late])) {
    if (chunk === undefined) {
      clearTimeout(timer);
      onEnd(false);
      return new Response(Buffer.concat(ready.map((part) => Buffer.from(part))), { headers });
    }
    ready.push(chunk);
    pending = next();
  }

  let cancelled = false;
  const stream = new ReadableStream({
    // Bun sends the headers with the first byte.
    start: (controller) =>
      controller.enqueue(Buffer.concat([...ready, asEvents ? ": open\n\n" : "\n"].map((part) => Buffer.from(part)))),
    async pull(controller) {
      const chunk = await pending;
      if (cancelled) return;
      if (chunk === undefined) {
        onEnd(false);
        return controller.close();
      }
      pending = next();
      controller.enqueue(Buffer.from(chunk));
    },
    cancel() {
      cancelled = true;
      onEnd(true);
      return reader.cancel();
    },
  });
  return new Response(stream, { headers });
}
