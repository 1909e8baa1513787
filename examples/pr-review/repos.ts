import Fastify, { type FastifyRequest } from "fastify";
import { type Access, createGuard, scope } from "legate/guard";
import { z } from "zod";
import { fail, input, log, serve } from "../stage/cues.ts";
import { type ChangeSource, loadChange } from "./change/index.ts";

type Route = { Params: { number: string; "*": string } };
type PullRequest = FastifyRequest<Route> & { legate?: Access };

const NUMBER = "123";
const NOT_FOUND = { message: "Not Found" };

/** As on GitHub: 30 files a page unless more are asked for, and at most 100. */
const paging = z.object({
  page: z.coerce.number().int().min(1).default(1),
  per_page: z.coerce
    .number()
    .int()
    .min(1)
    .default(30)
    .transform((size) => Math.min(size, 100)),
});

/** RFC 8288, with the relations that GitHub uses. */
function linksFor(url: string, page: number, size: number, total: number): string {
  const last = Math.ceil(total / size);
  const pages = { ...(page > 1 && { prev: page - 1, first: 1 }), ...(page < last && { next: page + 1, last }) };
  return Object.entries(pages)
    .map(([relation, number]) => `<${url}?per_page=${size}&page=${number}>; rel="${relation}"`)
    .join(", ");
}

const change = await loadChange((await input<ChangeSource>()) ?? { kind: "sample" }).catch(fail);

await serve(() => {
  const guard = createGuard();
  const app = Fastify();
  app.get("/.well-known/oauth-protected-resource", () => guard.metadata());

  app.register(
    async (pull) => {
      pull.addHook<Route>(
        "onRequest",
        guard.fastify<PullRequest>(({ params }) => scope`security-scan:pr-${params.number}`),
      );
      pull.addHook<Route>("preHandler", async (request: PullRequest, reply) => {
        const { chain, kind } = request.legate;
        await log(`${chain.join(" -> ")} (${kind} token) ${request.method} ${request.url}`);
        if (request.params.number !== NUMBER) return reply.code(404).send(NOT_FOUND);
      });

      pull.get("/files", async (request, reply) => {
        const asked = paging.safeParse(request.query);
        if (!asked.success) return reply.code(400).send({ message: "page and per_page must be whole numbers from 1" });
        const { page, per_page: size } = asked.data;
        const url = `${app.listeningOrigin}/repos/acme/backend/pulls/${NUMBER}/files`;
        const links = linksFor(url, page, size, change.files.length);
        if (links) reply.header("link", links);
        return change.files.slice((page - 1) * size, page * size);
      });

      // Below the pull request, so that its scope covers the changed files and no others.
      pull.get<Route>("/contents/*", async (request, reply) => {
        return (await change.contentOf(request.params["*"])) ?? reply.code(404).send(NOT_FOUND);
      });
    },
    { prefix: "/repos/acme/backend/pulls/:number" },
  );
  return app.listen({ host: "127.0.0.1", port: Number(process.env.PORT ?? 7423) });
});
