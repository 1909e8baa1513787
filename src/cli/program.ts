import { createRequire } from "node:module";
import { Command } from "commander";
import { registerAccounts } from "./commands/accounts.ts";
import { registerAgents } from "./commands/agents.ts";
import { registerApiKeys } from "./commands/api-keys.ts";
import { registerApprovals } from "./commands/approvals.ts";
import { registerAudit } from "./commands/audit.ts";
import { registerCard } from "./commands/card.ts";
import { registerConnect } from "./commands/connect.ts";
import { registerConsole } from "./commands/console.ts";
import { registerData } from "./commands/data.ts";
import { registerDelegations } from "./commands/delegations.ts";
import { registerDemo } from "./commands/demo.ts";
import { registerDoctor } from "./commands/doctor.ts";
import { registerGrants } from "./commands/grants.ts";
import { registerInit } from "./commands/init.ts";
import { registerKeys } from "./commands/keys.ts";
import { registerLogin } from "./commands/login.ts";
import { registerNotify } from "./commands/notify.ts";
import { registerPeers } from "./commands/peers.ts";
import { registerPolicy } from "./commands/policy.ts";
import { registerQuestions } from "./commands/questions.ts";
import { registerResources } from "./commands/resources.ts";
import { registerRooms } from "./commands/rooms.ts";
import { registerRun } from "./commands/run.ts";
import { registerSend } from "./commands/send.ts";
import { registerServe } from "./commands/serve.ts";
import { registerStop } from "./commands/stop.ts";
import { registerToken } from "./commands/token.ts";
import { registerUsage } from "./commands/usage.ts";
import { registerUsers } from "./commands/users.ts";
import { complain } from "./failure.ts";
import { examples } from "./layout.ts";

const { version, description } = createRequire(import.meta.url)("legate/package.json");

// Commands inherit these settings, so they come first.
export const program = new Command("legate")
  .description(description)
  .version(version)
  .exitOverride()
  .addHelpText("after", examples("legate demo", "legate init && legate serve", "legate send --help"));

registerInit(program);
registerServe(program);
registerRun(program);
registerDemo(program);
registerLogin(program);
registerConsole(program);
registerSend(program);
registerUsers(program);
registerAgents(program);
registerResources(program);
registerConnect(program);
registerPeers(program);
registerCard(program);
registerDelegations(program);
registerStop(program);
registerApprovals(program);
registerNotify(program);
registerGrants(program);
registerAccounts(program);
registerPolicy(program);
registerRooms(program);
registerQuestions(program);
registerAudit(program);
registerUsage(program);
registerKeys(program);
registerApiKeys(program);
registerToken(program);
registerData(program);
registerDoctor(program);

/** Ends each complaint about a command line with the command that shows the right form. */
function pointToHelp(command: Command, name: string): void {
  command.configureOutput({
    outputError: (text) => complain(`${text.replace(/^error: /, "").replace(/\.?\s*$/, "")}; see \`${name} --help\``),
  });
  for (const below of command.commands) pointToHelp(below, `${name} ${below.name()}`);
}

pointToHelp(program, "legate");
