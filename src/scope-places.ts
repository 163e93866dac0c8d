import { posix, win32 } from "node:path";
import type { ScopeRules } from "./config";
import { Failure } from "./errors";

// Names and paths of remote computers, compared as those computers would.

/** What is needed to read a path on some computer. */
export interface PathStyle {
  os?: string;
  homeDir?: string;
}

const plainHost = (name: string): string =>
  name
    .trim()
    .toLowerCase()
    .replace(/\.local\.?$/, "");

export const sameHost = (a: string, b: string): boolean => plainHost(a) === plainHost(b);

const pathsOf = ({ os }: PathStyle): typeof posix => (os === "win32" ? win32 : posix);

/** Expands `~` and normalises. Undefined if the result is not absolute on that computer. */
function absolute(path: string, style: PathStyle): string | undefined {
  const paths = pathsOf(style);
  const expanded = path.replace(/^~(?=$|[\\/])/, () => style.homeDir ?? "~");
  return paths.isAbsolute(expanded) ? paths.resolve(expanded) : undefined;
}

export function requireAbsolute(path: string, style: PathStyle): string {
  const result = absolute(path.trim(), style);
  if (!result)
    throw new Failure("invalid_arguments", "Give projectPath as an absolute path, or starting with ~.", { path });
  return result;
}

/** Whether `path` is `folder` or lies under it, by whole segments. */
export function isWithin(path: string, folder: string, style: PathStyle): boolean {
  const paths = pathsOf(style);
  const [inner, outer] = [absolute(path, style), absolute(folder, style)];
  if (!inner || !outer) return false;
  const route = paths.relative(outer, inner);
  return route.split(paths.sep)[0] !== ".." && !paths.isAbsolute(route);
}

export function allowsComputer({ computers }: ScopeRules, names: (string | undefined)[]): boolean {
  return computers.some((rule) => rule === "*" || names.some((name) => name && sameHost(rule, name)));
}

export function allowsPath({ paths }: ScopeRules, path: string, style: PathStyle): boolean {
  return paths.some((rule) => rule === "*" || isWithin(path, rule, style));
}

/** Whether everything that `inner` allows, `outer` allows too. */
export function covers(outer: ScopeRules, inner: ScopeRules): boolean {
  const style = { os: process.platform, homeDir: "/~" };
  return (
    inner.computers.every((name) => allowsComputer(outer, [name])) &&
    inner.paths.every((path) => outer.paths.includes(path) || allowsPath(outer, path, style))
  );
}
