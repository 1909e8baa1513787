import { defineAgent, type Resource } from "legate/agent";
import { z } from "zod";
import { narrate, serve } from "../stage/cues.ts";
import { type FileToScan, scan } from "./scan/index.ts";

const specialist = defineAgent({
  name: "Security specialist",
  skills: {
    "security-scan": {
      description: "Finds injections and secrets in the lines that a pull request adds",
      input: z.object({ target: z.string().regex(/^pr-[1-9]\d{0,8}$/, "must be like pr-123") }),
      async run({ target }, task) {
        const repos = task.resource("repos", { token: "handoff" });
        const pull = `/repos/acme/backend/pulls/${target.slice("pr-".length)}`;

        await narrate(8, `GET ${pull}/files, with that token`);
        const files = await listFiles(repos, pull);
        await narrate(10, `the changed files: ${files.length}`);

        await narrate(11, "analyses the added lines, with ast-grep and secretlint");
        return scan(files, (filename) => readFile(repos, pull, filename));
      },
    },
  },
});

async function listFiles(repos: Resource, pull: string): Promise<FileToScan[]> {
  const files: FileToScan[] = [];
  for (let page: string | undefined = `${pull}/files?per_page=100`; page; ) {
    const response = await repos.fetch(page);
    if (!response.ok) throw await refusal(response);
    files.push(...((await response.json()) as FileToScan[]));
    page = /<([^>]+)>; rel="next"/.exec(response.headers.get("link") ?? "")?.[1];
  }
  return files;
}

async function readFile(repos: Resource, pull: string, filename: string): Promise<string | undefined> {
  const response = await repos.fetch(`${pull}/contents/${encodeURIComponent(filename)}`);
  if (response.ok) return response.text();
  if (response.status !== 404) throw await refusal(response);
  await response.body?.cancel();
  return undefined;
}

async function refusal(response: Response): Promise<Error> {
  return new Error(`repos answered HTTP ${response.status}: ${await response.text()}`);
}

await serve(() => specialist.listen());
