import { expect, test } from "bun:test";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const docs = join(import.meta.dirname, "../docs");
const read = (folder, name) => readFileSync(join(folder, name), "utf8");

test("the generated pages are current (if not, run `npm run docs`)", () => {
  const fresh = mkdtempSync(join(tmpdir(), "docs-"));
  try {
    execFileSync(process.execPath, [join(docs, "generate.ts"), fresh], { env: {} });
    for (const name of ["reference.md", "config.schema.json"]) expect(read(docs, name)).toBe(read(fresh, name));
  } finally {
    rmSync(fresh, { recursive: true });
  }
}, 60_000);

test("the configuration page has every variable that the server reads", () => {
  const variables = new Set(read(docs, "../src/config.ts").match(/\bHAPPY_[A-Z_]+/g));
  const page = read(docs, "configuration.md");
  expect([...variables].filter((name) => !page.includes(`| \`${name}\` `))).toEqual([]);
});
