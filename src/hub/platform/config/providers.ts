import { z } from "zod";
import { isLoopback } from "../../../net/address-guard.ts";
import { duration, httpUrl, id, listOf, scopes, text } from "./fields.ts";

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

const grants = z.strictObject({
  scope: scopes.default([]).describe("The scopes that these people may hand over."),
  groups: listOf(id, 256).default([]).describe("The hub's groups that these people join."),
});

/** Issuers at which anyone can make an account, with the claims by which each names an organization or an account. */
const SHARED_ISSUERS: [issuer: RegExp, claims: string[]][] = [
  [/^accounts\.google\.com\//, ["hd"]],
  // Microsoft's tenant of personal accounts.
  [/^[^/]+\/9188040d-6c67-4c5b-b112-36a304b66dad(\/|$)|^login\.live\.com\//, ["oid"]],
  [/^gitlab\.com\//, ["groups", "groups_direct"]],
  [/^slack\.com\//, ["https://slack.com/team_id"]],
  [/^(login|test)\.salesforce\.com\//, ["organization_id"]],
  [/^token\.actions\.githubusercontent\.com\//, ["repository_owner_id", "repository_id"]],
  [/^(appleid\.apple\.com|(www\.)?(facebook|linkedin|paypal)\.com|api\.login\.yahoo\.com)\//, []],
  [/^(id\.twitch\.tv|huggingface\.co|orcid\.org|codeberg\.org|discord\.com)\//, []],
];

/** The claims of which a shared issuer needs one. Undefined for any other issuer. */
function identifyingClaims(issuer: string): string[] | undefined {
  const url = URL.parse(issuer.toLowerCase());
  const shared = url && SHARED_ISSUERS.find(([pattern]) => pattern.test(url.hostname + url.pathname));
  return shared ? [...shared[1], "email", "sub"] : undefined;
}

const claimValue = z.union([word, z.boolean(), z.int()], { error: "must be text, a whole number, true or false" });

const recheck = z
  .strictObject({
    interval: duration("1s", "24h")
      .prefault("15m")
      .describe("How often the hub asks about a user who has a session, a grant, a connected account or live work."),
    maxUnconfirmed: duration("1s", "365d")
      .prefault("7d")
      .describe(
        "How long a user keeps their access while the provider gives no answer, or after an upgrade or a restore has left the hub without their refresh token.",
      ),
    maxWithoutToken: duration("1s", "365d")
      .prefault("24h")
      .describe(
        "How long a confirmation lasts if the provider gave no refresh token that outlasts its session. The user must then sign in again. A shorter `maxUnconfirmed` applies instead.",
      ),
    offlineAccess: z
      .enum(["auto", "always", "never"])
      .default("auto")
      .describe(
        "Whether to ask for a refresh token. `auto` asks in the way that the provider's metadata calls for. `always` asks for `offline_access` even if the metadata does not list it, and takes every refresh token for one that outlasts its session.",
      ),
  })
  .refine(({ interval, maxUnconfirmed }) => maxUnconfirmed >= 2 * interval, {
    path: ["maxUnconfirmed"],
    error: "must be at least twice the interval, so that one failed check ends nobody's work",
  })
  .prefault({})
  .describe("How the hub learns that the provider no longer vouches for someone.");

const provider = z
  .strictObject({
    id: z
      .string()
      .regex(/^[a-z0-9][a-z0-9-]{0,31}$/, "must be 1 to 32 lower-case letters, digits or hyphens")
      .describe("Your name for the provider: up to 32 small letters, digits or hyphens."),
    name: text(128).min(1).optional().describe("The name on the sign-in page. The default is `id`."),
    issuer: issuer.describe("The provider's issuer URL, which must be HTTPS unless its host is loopback."),
    clientId: word.describe("The hub's client id at the provider."),
    clientSecret: word.optional().describe("The hub's client secret. Without one, the hub is a public client."),
    request: listOf(word, 32).default(["profile", "email"]).describe("The scopes to ask for, besides `openid`."),
    subjectClaim: word
      .default("sub")
      .describe("The claim that identifies a person. Never name a claim that people can change, such as `email`."),
    // A name may hold dots and slashes, as Auth0's do, so a nested claim is a list of names.
    groupsClaim: z
      .union([word.transform((name) => [name]), z.array(word).min(1).max(8)])
      .default(["groups"])
      .describe(
        "The claim that lists a person's groups, or a list of names for a nested claim. If groups are mapped and the ID token lacks the claim, the hub asks UserInfo.",
      ),
    groups: z
      .record(word, grants)
      .refine((groups) => Object.keys(groups).length <= 256, "must map at most 256 groups")
      .default({})
      .describe("What the members of each of the provider's groups get."),
    requiredClaims: z
      .record(word, z.union([claimValue, z.array(claimValue).min(1).max(256)]))
      .refine((claims) => Object.keys(claims).length <= 16, "must name at most 16 claims")
      .default({})
      .describe(
        "The claims that everyone must have, each with its value or a list of allowed values. An `email` counts only with `email_verified`.",
      ),
    everyone: grants
      .refine(({ groups }) => !groups.includes("admin"), "must not give admin; map a group to it")
      .optional()
      .describe(
        "What everyone gets whom the provider vouches for. It cannot give `admin`. At an issuer where anyone can make an account, it needs `requiredClaims`.",
      ),
    recheck,
    accessTokens: z
      .strictObject({
        audience: word.describe("The audience that such a token must have. It must differ from `clientId`."),
        issuer: issuer.optional().describe("The issuer of access tokens, if it differs from that of ID tokens."),
        subjectClaim: word
          .optional()
          .describe("The claim that identifies a person, if it differs from that of ID tokens."),
        scope: word.optional().describe("A scope that such a token must have."),
      })
      .optional()
      .describe("Lets people exchange the provider's access tokens for the hub's login tokens."),
  })
  .refine(({ clientId, accessTokens }) => accessTokens?.audience !== clientId, {
    path: ["accessTokens", "audience"],
    error: "must differ from clientId, which is the audience of ID tokens",
  })
  .superRefine(({ issuer, accessTokens, everyone, requiredClaims }, context) => {
    for (const one of new Set([issuer, accessTokens?.issuer ?? issuer])) {
      const claims = identifyingClaims(one);
      if (!everyone || !claims || claims.some((name) => Object.hasOwn(requiredClaims, name))) continue;
      const message = `would admit anyone with an account at ${one}; set requiredClaims for one of ${claims.join(", ")}`;
      context.addIssue({ code: "custom", path: ["everyone"], message });
    }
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
