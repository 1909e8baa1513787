import { execFile } from "node:child_process";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { requestAs } from "../stage/api.ts";
import type { Login } from "../stage/stage.ts";
import type { Terminal } from "../stage/terminal.ts";

/** As an auditor would: offline, from each hub's export and public keys. Rejects unless all verifies and matches. */
export async function audit(
  terminal: Terminal,
  cli: string,
  folder: string,
  admins: Record<string, Login>,
): Promise<void> {
  const legate = (...args: string[]): Promise<{ command: string; said: string }> => {
    const command = `legate audit ${args.join(" ")}`;
    return promisify(execFile)(process.execPath, [cli, "audit", ...args], { cwd: folder }).then(
      ({ stdout }) => ({ command, said: stdout.trim() }),
      ({ stdout, stderr }) => Promise.reject(new Error(`${command} failed: ${`${stdout}${stderr}`.trim()}`)),
    );
  };
  for (const [name, admin] of Object.entries(admins)) {
    await writeFile(join(folder, `${name}.jsonl`), await (await requestAs(admin)("audit/export")).text());
    await writeFile(join(folder, `${name}.json`), await (await fetch(`${admin.hub}/.well-known/jwks.json`)).text());
  }

  const names = Object.keys(admins);
  const [match, ...verified] = await Promise.all([
    legate("match", ...names.map((name) => `${name}.jsonl`), "--jwks", ...names.map((name) => `${name}.json`)),
    ...names.map((name) => legate("verify", `${name}.jsonl`, "--jwks", `${name}.json`)),
  ]);
  terminal.heading(`Both journals, exported to ${folder}`);
  for (const { command, said } of [...verified, match]) {
    terminal.line(`  ${command}`);
    for (const line of said.split("\n")) terminal.detail(["green", line]);
  }
  // The command exits 0 for a handoff that is still open.
  if (!match.said.endsWith(" 1 matched, 0 open, 0 differ.")) throw new Error(`the records do not match: ${match.said}`);
}
