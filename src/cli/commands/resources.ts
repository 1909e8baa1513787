import { type Command, Option } from "commander";
import { variable } from "../../net/variable.ts";
import type { HubLink } from "../../sdk/hub-link.ts";
import type { Draft } from "../drafts/draft.ts";
import { UsageError } from "../failure.ts";
import { notEmpty } from "../input.ts";
import { fields, shorten, table } from "../layout.ts";
import { note, print, printJson } from "../output.ts";
import { postOnce } from "../post-once.ts";
import {
  definitionOf,
  listAll,
  type Options,
  type Principal,
  pathOf,
  principalGroup,
  type Settings,
  stateOf,
  whereDisabled,
  withSettings,
} from "../principals.ts";
import { operationsOf, review } from "../review-tools.ts";
import { signIn } from "../sign-in.ts";
import { followDashes, serverEnvironment, withServerEnvironment } from "../stdio-server.ts";
import { presenceOf } from "./agents.ts";

/** The fields of the API's resource that are shown. `--json` passes on all. */
type Resource = Parameters<typeof presenceOf>[0] &
  Principal & {
    protocol?: "mcp" | "http";
    url?: string;
    connect?: boolean;
    labels?: string[];
    secret?: string;
  };

interface Source {
  mcp?: string;
  openapi?: string;
  file?: string;
  url?: string;
  bearerEnv?: string;
  env?: string[];
}

async function list(options: Options): Promise<void> {
  const resources = await listAll<Resource>("resource", options);
  if (options.json) return printJson(resources);
  if (resources.length === 0) return note("No resources were found.");
  const rows = resources.map((resource) => [
    resource.id,
    stateOf(resource),
    resource.protocol ?? "guard",
    resource.url ?? presenceOf(resource),
    shorten(resource.scope.join(" "), 60),
  ]);
  print(table([["ID", "STATE", "PROTOCOL", "REACHED AT", "SCOPE"], ...rows]));
}

function summary(hub: HubLink, resource: Resource): string {
  const { id, protocol } = resource;
  return fields({
    Id: id,
    State: stateOf(resource),
    Disabled: whereDisabled(resource),
    Origin: resource.origin,
    Protocol: protocol,
    URL: resource.url,
    Presence: presenceOf(resource),
    Gateway: protocol && `${hub.url}/resources/${id}/${protocol === "mcp" ? "mcp" : ""}`,
    Scope: resource.scope.join(" ") || "none, so it cannot be used",
    Labels: resource.labels?.join(" "),
    "Secret (shown once)": resource.secret,
  });
}

async function show(id: string, options: Options): Promise<void> {
  const hub = await signIn(options);
  const resource = await hub.api<Resource>("GET", pathOf("resource", id));
  const operations = resource.protocol && (await operationsOf(hub, id)).items;
  if (options.json) return printJson({ ...resource, operations });
  print(summary(hub, resource));
  const rows =
    operations?.map(({ name, state, route, scope = [] }) => [name, route ?? state, [scope].flat().join(" ")]) ?? [];
  if (rows.length > 0)
    print(`\n${table([["OPERATION", resource.protocol === "mcp" ? "STATE" : "ROUTE", "SCOPE"], ...rows])}`);
}

async function draftIn(file: string, id: string): Promise<{ disabled: boolean; labels: string[] }> {
  const { loadResources } = await import("../../hub/platform/config/file.ts");
  const definition = loadResources(file).find((resource) => resource.id === id);
  if (!definition) throw new UsageError(`${file} has no resource named ${id}; use the id that the draft has`);
  return definition;
}

function describe(hub: HubLink, resource: Resource, { json }: Options): void {
  if (json) printJson(resource);
  else print(summary(hub, resource));
}

async function register(id: string, file: string, options: Options): Promise<void> {
  const definition = await draftIn(file, id);
  const hub = await signIn(options);
  describe(hub, await postOnce<Resource>(hub, "resources", definition), options);
}

async function draftOf(id: string, words: string[], { mcp, openapi, url, bearerEnv, env }: Source): Promise<Draft> {
  if (openapi !== undefined) {
    const { readDocument } = await import("../drafts/openapi-document.ts");
    const { baseUrlOf, httpOperations } = await import("../drafts/openapi.ts");
    const document = await readDocument(openapi);
    const base = url ?? baseUrlOf(document, openapi);
    if (base === undefined) throw new UsageError(`${openapi} does not say where the API is served; pass --url`);
    return { id, protocol: "http", url: base, bearerEnv, ...httpOperations(id, document) };
  }
  const { mcpOperations, toolsAt, toolsOf } = await import("../drafts/mcp.ts");
  const bearer = bearerEnv && variable(bearerEnv);
  if (bearerEnv && !bearer)
    throw new UsageError(`--bearer-env: ${bearerEnv} is not set; export it with the resource's token`);
  const [command = "", ...args] = words;
  const log = (line: string): void => note(`server: ${line}`);
  const tools = await (mcp ? toolsAt(mcp, bearer) : toolsOf({ command, args, log, ...(await serverEnvironment(env)) }));
  return { id, protocol: "mcp", url: mcp, bearerEnv, operations: mcpOperations(id, tools), notes: [] };
}

async function add(id: string, words: string[], options: Options & Source): Promise<void> {
  const { mcp, openapi, file, url, bearerEnv, env } = options;
  const isCommand = words.length > 0;
  if ([mcp, openapi, file, isCommand].filter(Boolean).length !== 1 || (isCommand && !followDashes(words)))
    throw new UsageError("give one of --mcp, --openapi, --file, or a server's command after --");
  if (url && !openapi) throw new UsageError("--url goes with --openapi");
  if (env && !isCommand) throw new UsageError("--env goes with a command");
  if (bearerEnv && (!(mcp || openapi) || !/^\w+$/.test(bearerEnv)))
    throw new UsageError("--bearer-env takes a variable's name, and goes with --mcp or --openapi");
  if (mcp && !/^https?:$/.test(URL.parse(mcp)?.protocol ?? ""))
    throw new UsageError("--mcp takes a URL that starts with http:// or https://; a command goes after --");
  if (file) return register(id, file, options);

  const { writeDraft } = await import("../drafts/draft.ts");
  const { yaml, count, notes } = writeDraft(await draftOf(id, words, options));
  if (options.json) printJson((await import("yaml")).parse(yaml));
  else print(yaml.trimEnd());
  notes.forEach(note);
  note(
    `Drafted ${count} operation(s), and registered nothing. Save and edit the draft, then run: legate resources add ${id} --file FILE`,
  );
}

/** A draft replaces these as a whole: an operation or an address that has left it must not stay. */
const DRAFTED = { url: null, connect: null, protocol: null, operations: null };

async function changesOf(id: string, options: Settings & Source): Promise<object> {
  const { url, file } = options;
  const given = definitionOf(options, url ? { url, connect: null } : {});
  if (!file) return given;
  // A draft's defaults must not enable a resource, nor take off the labels that policies test.
  const { disabled, labels, ...drafted } = await draftIn(file, id);
  return { ...DRAFTED, ...drafted, ...(disabled && { disabled }), ...(labels.length > 0 && { labels }), ...given };
}

export function registerResources(program: Command): void {
  const { command, about, change, addEndings } = principalGroup<Resource>(program, {
    kind: "resource",
    description: "draft, register and manage MCP servers, HTTP APIs and other resources",
    sample: "files",
    show: describe,
  });
  const option = (flags: string, text: string): Option => new Option(flags, text).argParser(notEmpty);

  command("list", "list resources", "").action(list);
  about("show", "show a resource and its operations").action(show);
  withServerEnvironment(
    about(
      "add",
      "print a draft of a resource for you to edit; with --file, register the edited draft",
      "files -- mcp-server-filesystem /srv/files > files.yaml",
      "git --openapi http://127.0.0.1:3000/swagger.v1.json > git.yaml",
      "files --file files.yaml",
    ),
  )
    .argument("[command...]", "after --, a stdio MCP server to run here and draft from")
    .addOption(option("--mcp <url>", "draft from the tools of this MCP server"))
    .addOption(option("--openapi <file or url>", "draft from an OpenAPI 3 or Swagger 2.0 document"))
    .addOption(option("--url <url>", "where the API is served (default: as its document says)"))
    .addOption(option("--bearer-env <name>", "the variable that holds the resource's bearer token"))
    .addOption(option("--file <file>", "register the resource that this draft defines"))
    .action(add);
  withSettings(about("edit", "change a resource's settings", "files --file files.yaml", "git --labels eu"), [
    "scope",
    "labels",
  ])
    .addOption(option("--url <url>", "where the resource is served"))
    .addOption(option("--file <file>", "take its address, scope and operations from this draft"))
    .action(async (id, options) => void (await change(id, await changesOf(id, options), options)));
  about(
    "review",
    "show how an MCP server's tools have changed, and accept the changes",
    "files",
    "files --accept read_file@DIGEST",
  )
    .option("--accept <tool@digest...>", "accept these definitions, as an earlier review named them")
    .action(async (id, options) => review(await signIn(options), id, options));
  addEndings();
}
