/** The outermost `[[name argument]]` directives of a prompt, in order. An argument may hold further directives. */
export function directivesIn(prompt) {
  const directives = [];
  const opening = /\[\[([a-z]+)\s*/g;
  for (let match = opening.exec(prompt); match; match = opening.exec(prompt)) {
    const [, name] = match;
    const rest = prompt.slice(opening.lastIndex);
    const length = argumentLength(rest, name === "tool");
    if (length < 0) break;
    directives.push({ name, argument: rest.slice(0, length) });
    opening.lastIndex += length + "]]".length;
  }
  return directives;
}

/** Finds the closing `]]` by balancing brackets, leaving out those in JSON strings. */
function argumentLength(text, isJson) {
  let depth = 0;
  for (const { 0: token, index } of text.matchAll(isJson ? /"(?:\\.|[^"\\])*"|[[\]]/g : /[[\]]/g)) {
    if (token === "[") depth++;
    else if (token === "]" && depth > 0) depth--;
    else if (text.startsWith("]]", index)) return index;
  }
  return text.indexOf("]]");
}
