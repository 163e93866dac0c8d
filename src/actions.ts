import * as z from "zod";
import type { Login } from "./account-login";
import type { Config, ToolList } from "./config";
import type { Policy, Surface } from "./config-file";
import type { Json } from "./json";
import type { Scope } from "./scope";
import type { Session } from "./session";
import { lazy, type Patience } from "./waiting";

// What an action is, and what it is given to work with. The actions themselves are in actions-*.ts.

type Shape = z.ZodRawShape;
type Parsed<S extends Shape> = z.output<z.ZodObject<S>>;

interface Definition<S extends Shape, Result> {
  /** Happier's dotted id, where it has one. */
  id: string;
  /** The id with underscores, unless given. */
  tool?: string;
  title: string;
  description: string;
  /** More words that should find it. */
  keywords?: string;
  effect: "read" | "write" | "destructive";
  /** The tool lists that show it, besides `all`. Any action can be reached through action_execute. */
  lists?: ToolList[];
  /** A function, since building every action's schema would take a fifth of the launch. */
  input(): S;
  example: z.input<z.ZodObject<S>>;
  /** Other actions whose work this one does, always or for some inputs. Their restrictions bind it too. */
  does?: Record<string, true | ((input: Parsed<S>, context: Context) => unknown)>;
  /** It only hands on to `context.run`, where the action that it names meets the policy. */
  forwards?: true;
  /** Happier's tools for it, where their input is not ours. */
  aliases?: Alias[];
  /** Replaces names by what they mean now, so that an approval cannot come to cover something else. */
  pin?(input: Parsed<S>, context: Context): Promise<Json>;
  run(input: Parsed<S>, context: Context): Promise<Result>;
}

/** A way to call an action: a tool name, and the input that it takes. */
export interface Form {
  tool: string;
  schema(): z.ZodObject;
}

export type Action<Result extends object = object> = Definition<Shape, Result> & Form;

export interface Alias extends Form {
  toInput(input: Json): Json;
}

export const toolNameOf = (id: string): string => id.replaceAll(".", "_");

export function action<S extends Shape, Result extends object>(definition: Definition<S, Result>): Action<Result> {
  const schema = lazy(() => z.strictObject(definition.input()));
  return { tool: toolNameOf(definition.id), schema, ...definition } as unknown as Action<Result>;
}

export function alias<S extends Shape>(tool: string, input: () => S, toInput: (input: Parsed<S>) => Json): Alias {
  return { tool, schema: lazy(() => z.strictObject(input())), toInput: toInput as Alias["toInput"] };
}

/** One MCP client, or one command line. */
export interface Caller {
  surface: "mcp" | "cli";
  waitSeconds: number;
  targets: { primary?: string; tracked: string[] };
  /** A person is at the keyboard. */
  attended?: boolean;
  /** Puts a question to the user, where the host can. Undefined means no answer. */
  confirm?(question: string, signal: AbortSignal): Promise<boolean | undefined>;
}

export interface Picture {
  mimeType: string;
  bytes: Buffer;
}

export interface Context {
  config: Config;
  login: Login;
  policy: Policy;
  caller: Caller;
  surface(): Surface;
  scope(): Promise<Scope>;
  /** The named session, or else the default one. `firstLoad` is how many messages to fetch if none are held. */
  session(name: string | undefined, firstLoad?: number): Promise<Session>;
  /** The same without its status and its messages, which can take a round trip and a heartbeat to learn. */
  locate(name: string | undefined): Promise<Session>;
  /** Counts as one open wait, timed from the start of the call. Ask for it before doing anything. */
  patience(seconds: number | undefined): Patience;
  show(picture: Picture): void;
  /** Runs another action, by the same road as any call. */
  run<Result extends object>(action: Action<Result>, input: unknown): Promise<Result>;
  /** The same, where an approval would be of no use in place of the result: an action that needs one is refused. */
  lookUp: Context["run"];
  /** The actions that this caller may use. */
  available(): Action[];
  /** By id or tool name, whether or not this caller may use it. */
  find(id: string): Action;
  needsApproval(action: Action): boolean;
  approvals: ApprovalDesk;
}

export interface ApprovalDesk {
  request(action: Action, input: unknown, context: Context, note?: string): Promise<Json>;
  list(context: Context, status: string | undefined, limit: number): Promise<Json[]>;
  get(artifactId: string, context: Context, patience?: Patience): Promise<Json>;
  decide(artifactId: string, approve: boolean, context: Context): Promise<Json>;
}
