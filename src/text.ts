/** The first `length` characters, never ending inside a surrogate pair. */
export function head(text: string, length: number): string {
  const splitsPair = (text.codePointAt(length - 1) ?? 0) > 0xffff;
  return text.slice(0, splitsPair ? length - 1 : length);
}

export function clip(text: string, length: number): string {
  return text.length > length ? `${head(text, length)}…` : text;
}

/** Spells out the control and direction characters that would let remote text drive a terminal. */
export function printable(text: string): string {
  return text.replace(
    /(?![\n\t])[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** One spelling for `read-only`, `Read Only` and `readOnly`. */
export const squash = (name: string): string => name.toLowerCase().replace(/[^a-z0-9]/g, "");

export const shortHash = (text: string): string => Bun.hash.crc32(text).toString(36);

/** A sentence that names the known word closest to a mistyped one, or nothing. */
export function suggest(word: string, known: Iterable<string>): string {
  const typed = squash(word.slice(0, 80));
  const [best] = [...known]
    .map((name) => ({ name, distance: editDistance(typed, squash(name)) }))
    .sort((a, b) => a.distance - b.distance);
  return best && best.distance <= Math.max(2, typed.length / 3) ? ` Did you mean "${best.name}"?` : "";
}

function editDistance(from: string, to: string): number {
  let above = Array.from({ length: to.length + 1 }, (_, column) => column);
  for (let row = 0; row < from.length; row++) {
    const current = [row + 1];
    for (let column = 0; column < to.length; column++) {
      const replaced = (above[column] ?? 0) + (from[row] === to[column] ? 0 : 1);
      current.push(Math.min(replaced, (above[column + 1] ?? 0) + 1, (current[column] ?? 0) + 1));
    }
    above = current;
  }
  return above.at(-1) ?? 0;
}
