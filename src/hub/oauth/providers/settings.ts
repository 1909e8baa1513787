import { z } from "zod";
import { isLoopback } from "../../../net/address-guard.ts";
import { httpUrl, id, listOf, scopes, text } from "../../fields.ts";

const word = text(512).min(1, "must not be empty");

const issuer = httpUrl.superRefine((value, context) => {
  const url = URL.parse(value);
  if (!url) return;
  if (url.protocol === "http:" && !isLoopback(url.hostname)) context.addIssue("must start with https://");
  if (url.search || url.hash || url.pathname.includes("/.well-known/"))
    context.addIssue("must be the issuer itself, with no query and no /.well-known/ path");
  // Entra ID's shared endpoints stand for every tenant, and anyone can make a tenant.
  if (/^\/(common|organizations|consumers)(\/v2\.0)?\/?$/i.test(url.pathname))
    context.addIssue("must name one tenant, by its id");
});

const grants = z.strictObject({ scope: scopes.default([]), groups: listOf(id, 256).default([]) });

const provider = z
  .strictObject({
    id: z.string().regex(/^[a-z0-9][a-z0-9-]{0,31}$/, "must be 1 to 32 lower-case letters, digits or hyphens"),
    name: text(128).min(1).optional(),
    issuer,
    clientId: word,
    clientSecret: word.optional(),
    request: listOf(word, 32).default(["profile", "email"]),
    subjectClaim: word.default("sub"),
    // A name may hold dots and slashes, as Auth0's do, so a nested claim is a list of names.
    groupsClaim: z.union([word.transform((name) => [name]), z.array(word).min(1).max(8)]).default(["groups"]),
    groups: z
      .record(word, grants)
      .refine((groups) => Object.keys(groups).length <= 256, "must map at most 256 groups")
      .default({}),
    everyone: grants
      .refine(({ groups }) => !groups.includes("admin"), "must not give admin; map a group to it")
      .optional(),
    accessTokens: z
      .strictObject({
        audience: word,
        issuer: issuer.optional(),
        subjectClaim: word.optional(),
        scope: word.optional(),
      })
      .optional(),
  })
  .refine(({ clientId, accessTokens }) => accessTokens?.audience !== clientId, {
    path: ["accessTokens", "audience"],
    error: "must differ from clientId, which is the audience of ID tokens",
  });

export type Provider = z.output<typeof provider>;

/** Auth0's issuer ends in a slash, which is easily left off. */
export const bare = (url: string): string => url.replace(/\/$/, "");

export const identityProviders = z
  .array(provider)
  .max(16)
  .superRefine((list, context) => {
    const seen = new Set<string>();
    for (const [index, { id, issuer, accessTokens }] of list.entries()) {
      for (const name of new Set([id, bare(issuer), bare(accessTokens?.issuer ?? issuer)])) {
        if (seen.has(name)) context.addIssue({ code: "custom", path: [index], message: `${name} is listed twice` });
        seen.add(name);
      }
    }
  })
  .default([]);
