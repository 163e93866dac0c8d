import * as z from "zod";
import { squash } from "./text";

/** What a session may do unasked, from least to most. */
const LEVELS = ["read-only", "plan", "default", "acceptEdits", "yolo"] as const;
export type Mode = (typeof LEVELS)[number];

/** Happy's and Happier's names for the levels, squashed. */
const NAMES: Record<Mode, string[]> = {
  "read-only": ["readonly", "read", "ro"],
  plan: ["plan"],
  default: ["default", "ask", "prompt", "normal", "auto"],
  acceptEdits: ["acceptedits", "safeyolo", "safe", "workspacewrite", "workspace", "autoedit"],
  yolo: ["yolo", "bypasspermissions", "bypass", "full", "fullaccess", "dontask", "danger", "dangerfullaccess"],
};

const levelNamed = (name: string): Mode | undefined => LEVELS.find((level) => NAMES[level].includes(squash(name)));

/** The level of a mode that another client chose. Happy's `auto` and unknown names count as the loosest. */
export const levelOf = (name: string): Mode => (name !== "auto" && levelNamed(name)) || "yolo";

export const isLooser = (mode: Mode, than: Mode): boolean => LEVELS.indexOf(mode) > LEVELS.indexOf(than);

export const loosest = (modes: Mode[]): Mode => modes.reduce((a, b) => (isLooser(b, a) ? b : a), "read-only");

export const modeSchema = z
  .preprocess(
    (name) => (typeof name === "string" && levelNamed(name)) || name,
    z.enum(["default", "acceptEdits", "bypassPermissions", "plan", "read-only", "safe-yolo", "yolo"]),
  )
  .transform(levelOf);
