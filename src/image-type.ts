export const SIGNATURE_BYTES = 12;
const SIGNATURES = { png: /^\x89PNG/, jpeg: /^\xff\xd8\xff/, gif: /^GIF8/, webp: /^RIFF.{4}WEBP/s };

/** The MIME type of the image formats that agents and MCP hosts take, by their first bytes. */
export function imageType(bytes: Buffer): string | undefined {
  const start = bytes.toString("latin1", 0, SIGNATURE_BYTES);
  const [format] = Object.entries(SIGNATURES).find(([, signature]) => signature.test(start)) ?? [];
  return format && `image/${format}`;
}
