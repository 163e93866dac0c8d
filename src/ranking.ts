const FILLER = new Set(
  "a an the to of in on for my this that is it i me do how what s with and its from show".split(" "),
);

/** Crude stems, so that "renaming" finds "rename". */
function termsOf(text: string): string[] {
  const words = text.toLowerCase().match(/[a-z0-9]+/g) ?? [];
  return words.filter((word) => !FILLER.has(word)).map((word) => word.replace(/(?<=.{3})(ing|ed|es|s|e)$/, ""));
}

/** The items that fit a query, best first. `textsOf` gives an item's texts, the most telling first. */
export function rank<T>(items: T[], query: string, textsOf: (item: T) => string[]): T[] {
  const indexed = items.map((item) => ({ item, texts: textsOf(item).map((text) => new Set(termsOf(text))), score: 0 }));
  // People say "change" where ids say "set".
  for (const term of new Set(termsOf(query.replace(/\bchange\b/gi, "change set")))) {
    const holders = indexed.filter(({ texts }) => texts.some((terms) => terms.has(term)));
    const rarity = Math.log(1 + items.length / holders.length);
    for (const holder of holders)
      holder.score += rarity * (holder.texts.length - holder.texts.findIndex((terms) => terms.has(term)));
  }
  // Of two that fit alike, the one with less in its name is the more exact.
  const size = ({ texts }: (typeof indexed)[number]): number => texts[0]?.size ?? 0;
  return indexed
    .filter(({ score }) => score > 0)
    .sort((a, b) => b.score - a.score || size(a) - size(b))
    .map(({ item }) => item);
}
