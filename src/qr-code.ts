const PIXELS_PER_MODULE = 8;
const QUIET_MODULES = 3;

/** A QR code as block characters, light on dark, and as a PNG. */
export async function drawQrCode(content: string): Promise<{ text: string; png: Buffer }> {
  const { default: qrcode } = await import("qrcode-terminal");
  const text = await new Promise<string>((resolve) => qrcode.generate(content, { small: true }, resolve));
  return { text, png: await toPng(darkModules(text)) };
}

/** Each character holds two modules, one above the other, inside a border that is one module wide. */
function darkModules(text: string): boolean[][] {
  const lines = text.trimEnd().split("\n").slice(1);
  const rows = lines.flatMap((line) => [" ▄", " ▀"].map((dark) => [...line.slice(1, -1)].map((c) => dark.includes(c))));
  return rows.slice(0, rows[0]?.length);
}

async function toPng(dark: boolean[][]): Promise<Buffer> {
  const { deflateSync } = await import("node:zlib");
  const size = (dark.length + 2 * QUIET_MODULES) * PIXELS_PER_MODULE;
  const moduleAt = (pixel: number): number => Math.floor(pixel / PIXELS_PER_MODULE) - QUIET_MODULES;
  // Each scanline starts with a zero that says "not filtered".
  const scanlines = Array.from({ length: size }, (_, y) =>
    Uint8Array.from({ length: size + 1 }, (_, x) => (x === 0 || dark[moduleAt(y)]?.[moduleAt(x - 1)] ? 0 : 255)),
  );
  const eightBitGrey = Buffer.of(8, 0, 0, 0, 0);
  return Buffer.concat([
    Buffer.from("89504e470d0a1a0a", "hex"),
    chunk("IHDR", Buffer.concat([uint32(size), uint32(size), eightBitGrey])),
    chunk("IDAT", deflateSync(Buffer.concat(scanlines))),
    chunk("IEND", Buffer.alloc(0)),
  ]);
}

function chunk(type: string, data: Buffer): Buffer {
  const body = Buffer.concat([Buffer.from(type), data]);
  return Buffer.concat([uint32(data.length), body, uint32(Bun.hash.crc32(body))]);
}

function uint32(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(value);
  return bytes;
}
