import { createClient } from "legate/client";
import { eventually } from "../stage/eventually.ts";
import { perform } from "../stage/perform.ts";
import { type Entry, longestChain, readRecord, showRecord } from "../stage/record.ts";
import type { Login } from "../stage/stage.ts";
import { counted } from "../stage/terminal.ts";
import type { ChangeSource } from "./change/index.ts";
import type { Report } from "./scan/index.ts";
import { showReport } from "./show-report.ts";
import { Story } from "./story.ts";

const REQUEST = "Review PR #123 for security issues";

function titleOf(source: ChangeSource): string {
  if (source.kind === "git") return `${source.base}...${source.head} of ${source.repo}`;
  return source.kind === "diff" ? source.file : "a sample change";
}

/** A resource reports off the request's path, so the last refusal reaches the record a moment late. */
function wholeRecord(user: Login, room: string): Promise<Entry[]> {
  return eventually("the two refusals did not reach the hub's record", async () => {
    const entries = await readRecord(user, room);
    return entries.filter(({ type }) => type === "resource.refused").length >= 2 && entries;
  });
}

await perform<{ source?: ChangeSource }>(async (stage, terminal, { source = { kind: "sample" } }) => {
  const user = stage.login("user");
  const orchestrator = await stage.server("orchestrator");
  const specialist = await stage.server("specialist");
  const repos = await stage.server("repos");
  const scope = ["security-scan:*"];
  const registered = ({ id, url, secret }: typeof repos) => ({ id, url, secret, scope });

  // The resource goes first, so that a change that cannot be read is refused at once.
  await stage.load(new URL("repos.js", import.meta.url), repos, source);
  await Promise.all([
    stage.load(new URL("orchestrator.js", import.meta.url), orchestrator),
    stage.load(new URL("specialist.js", import.meta.url), specialist),
    stage.open({
      users: [{ id: user.id, apiKey: user.secret, scope, groups: ["admin"] }],
      agents: [{ ...registered(orchestrator), delegatesTo: [specialist.id] }, registered(specialist)],
      resources: [{ ...registered(repos), acceptsHandoff: true }],
    }),
  ]);
  terminal.line(["bold", `A security review of ${titleOf(source)}, served as PR #123 of acme/backend`]);
  for (const { id, url } of [{ id: "hub", url: stage.hub }, orchestrator, specialist, repos])
    terminal.line(["dim", `  ${id.padEnd(14)}${url}`]);
  terminal.line();

  const handoff = await createClient(user).handoff(orchestrator.id, { scope, intent: REQUEST, via: "direct" });
  const room = handoff.room as string;
  const story = new Story(terminal, repos.url, user, room);
  stage.onHappening = (happening) => story.hear(happening);
  story.tell(1, `"${REQUEST}", under a root delegation of ${handoff.scope?.join(" ")}`);
  const review = await handoff.invoke<Report & { vulnerabilities: number }>("review", { text: REQUEST });
  story.tell(13, `${counted(review.vulnerabilities, "vulnerability", "vulnerabilities")} found`);
  stage.onHappening = ({ step, text }, from) => step ?? terminal.line(["dim", `${from}: ${text}`]);

  const record = await wholeRecord(user, room);
  showRecord(terminal, record);
  showReport(terminal, review);
  terminal.result({
    findings: review.findings.map(({ file, line, rule, severity }) => ({ file, line, rule, severity })),
    risk_level: review.risk_level,
    chain: longestChain(record),
  });
  return { user, room, commands: [`legate send orchestrator "${REQUEST}"`, "legate delegations list"] };
});
