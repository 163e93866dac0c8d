import { runCli } from "./cli";
import { exit } from "./cli-command";
import { log } from "./log";

// One failed piece of background work must not take down a server that others are waiting on.
process.on("unhandledRejection", (error) => log("error", `unhandled: ${(error as Error)?.stack ?? error}`));

runCli(process.argv.slice(2)).then(exit);
