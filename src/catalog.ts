import { type Action, type Form, toolNameOf } from "./actions";
import * as account from "./actions-account";
import * as answer from "./actions-answer";
import * as approvals from "./actions-approvals";
import * as continuing from "./actions-continue";
import * as control from "./actions-control";
import * as discovery from "./actions-discovery";
import * as many from "./actions-many";
import * as read from "./actions-read";
import * as runs from "./actions-runs";
import * as send from "./actions-send";
import * as start from "./actions-start";
import * as teams from "./actions-teams";
import * as transcript from "./actions-transcript";
import * as watch from "./actions-watch";
import * as workspace from "./actions-workspace";
import type { ToolList } from "./config";
import type { Json } from "./json";
import { jsonSchemaOf } from "./json-schema";

const isAction = (value: unknown): value is Action => typeof value === "object" && value !== null && "effect" in value;

const actionsIn = (...modules: object[]): Action[] =>
  modules.flatMap((module) => Object.values(module).filter(isAction));

/** An action is in the catalog as soon as one of these files exports it. */
export const FAMILIES: Record<string, Action[]> = {
  "Account and computers": actionsIn(account),
  "Reading and waiting": actionsIn(read, watch),
  "Starting and sending": actionsIn(start, send),
  Answering: actionsIn(answer),
  Controlling: actionsIn(control, many),
  "Files and checkpoints": actionsIn(workspace),
  "Transcripts and teams": actionsIn(transcript, teams),
  "Resuming, forking and moving": actionsIn(continuing),
  Runs: actionsIn(runs),
  Discovery: actionsIn(discovery),
  Approvals: actionsIn(approvals),
};

export const CATALOG = Object.values(FAMILIES).flat();

const byId = new Map(CATALOG.map((action) => [action.id, action]));

export const actionWithId = (id: string): Action | undefined => byId.get(id);

export interface Tool {
  name: string;
  action: Action;
  form: Form;
}

/** The tools that stand for an action in a list: our own, or Happier's. */
export function toolsFor(action: Action, list: ToolList): Tool[] {
  if (list === "happier" && action.aliases) return action.aliases.map((form) => ({ name: form.tool, action, form }));
  return [{ name: list === "happier" ? toolNameOf(action.id) : action.tool, action, form: action }];
}

const EVERY_TOOL = CATALOG.flatMap((action) => [
  { name: action.id, action, form: action },
  ...toolsFor(action, "all"),
  ...toolsFor(action, "happier"),
]);

/** By the action's id, our name or Happier's. */
export const toolNamed = (name: string): Tool | undefined => EVERY_TOOL.find((tool) => tool.name === name);

export const schemaKey = ({ name, action, form }: Tool): string => (form === action ? action.id : name);

export function inputSchemas(): Record<string, Json> {
  return Object.fromEntries(EVERY_TOOL.map((tool) => [schemaKey(tool), jsonSchemaOf(tool.form.schema())]));
}
