import { readFile, stat } from "node:fs/promises";
import { createRequire } from "node:module";
import { dirname, extname, join } from "node:path";
import { promisify } from "node:util";
import { gzip } from "node:zlib";
import type { FastifyInstance } from "fastify";
import { LRUCache } from "lru-cache";
import { html } from "../oauth/pages/html.ts";

/** Serves the web console's files. They may be missing, or be rebuilt, while the hub runs. */

const BUILT = join(dirname(createRequire(import.meta.url).resolve("legate/package.json")), "dist", "console");

/** The first segments of the console's own paths. */
export const VIEWS = [
  "rooms",
  "inbox",
  "registry",
  "tools",
  "audit",
  "usage",
  "policies",
  "people",
  "grants",
  "accounts",
  "enter",
];

const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self'",
  "connect-src 'self'",
  "form-action 'self'",
  "base-uri 'self'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
];

const HEADERS = {
  "cache-control": "no-store",
  "content-security-policy": POLICY.join("; "),
  "cross-origin-opener-policy": "same-origin",
  "cross-origin-resource-policy": "same-origin",
  "referrer-policy": "same-origin",
  "x-content-type-options": "nosniff",
  "x-frame-options": "DENY",
};

const TYPES: Record<string, string> = {
  ".js": "text/javascript; charset=utf-8",
  ".css": "text/css; charset=utf-8",
  ".svg": "image/svg+xml",
  ".png": "image/png",
  ".ico": "image/x-icon",
};

/** One file of the folder: no separator, and no leading dot. */
const ASSET_NAME = /^[\w-][\w.-]{0,199}$/;
const CACHE_BYTES = 16 * 1024 * 1024;

interface Asset {
  plain: Buffer;
  gzipped: Buffer;
}

function unlessMissing(error: NodeJS.ErrnoException): undefined {
  if (error.code !== "ENOENT" && error.code !== "ENOTDIR") throw error;
  return undefined;
}

/** RFC 9110 §12.5.3. */
function acceptsGzip(header: string = ""): boolean {
  const codings = header.split(",").map((coding) => coding.replaceAll(/\s/g, "").toLowerCase().split(";q="));
  const match = codings.find(([name]) => name === "gzip") ?? codings.find(([name]) => name === "*");
  return match !== undefined && Number(match[1] ?? 1) > 0;
}

/** `basePath` is the path of the hub's URL, without a slash at its end. */
export async function consoleRoutes(app: FastifyInstance, basePath: string, folder: string = BUILT): Promise<void> {
  app.addHook("onRequest", async (_, reply) => void reply.headers(HEADERS));

  const base = html`<base href="${basePath}/">`.markup;
  for (const path of ["/", ...VIEWS.flatMap((view) => [`/${view}`, `/${view}/*`])]) {
    app.get(path, async (_, reply) => {
      const page = await readFile(join(folder, "index.html"), "utf8").catch(unlessMissing);
      if (page === undefined)
        return reply.code(503).send("The console has not been built. Run `npm run build`, then reload this page.\n");
      return reply.type("text/html; charset=utf-8").send(page.replace(/<base href="\/" ?\/?>/, () => base));
    });
  }

  const assets = new LRUCache<string, Asset, string>({
    maxSize: CACHE_BYTES,
    sizeCalculation: ({ plain, gzipped }) => plain.length + gzipped.length,
    ignoreFetchAbort: true,
    async fetchMethod(_key, _stale, { context: file }) {
      const plain = await readFile(file).catch(unlessMissing);
      return plain && { plain, gzipped: await promisify(gzip)(plain, { level: 9 }) };
    },
  });

  async function assetNamed(name: string): Promise<Asset | undefined> {
    const file = join(folder, "assets", name);
    const found = ASSET_NAME.test(name) ? await stat(file).catch(unlessMissing) : undefined;
    return found?.isFile() ? assets.fetch(`${name} ${found.mtimeMs} ${found.size}`, { context: file }) : undefined;
  }

  app.get<{ Params: { name: string } }>("/assets/:name", async ({ params: { name }, headers }, reply) => {
    const asset = await assetNamed(name);
    if (!asset) return reply.callNotFound();
    // A file's name holds the hash of its content.
    reply.headers({ "cache-control": "public, max-age=31536000, immutable", vary: "accept-encoding" });
    reply.type(TYPES[extname(name)] ?? "application/octet-stream");
    if (!acceptsGzip(headers["accept-encoding"])) return reply.send(asset.plain);
    return reply.header("content-encoding", "gzip").send(asset.gzipped);
  });
}
