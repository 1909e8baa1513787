import { resolve } from "node:path";
import { z } from "zod";
import { isLoopback } from "../../../net/address-guard.ts";
import { certificate, duration, httpUrl, id, text } from "./fields.ts";

/** The platforms whose tokens sign a principal in. Their files rotate, so the settings keep paths, and not contents. */

const word = text(2048).regex(/^\S(.*\S)?$/, "must not be empty, or begin or end with a space");

export const isUrl = (value: string): boolean => /^[a-z][a-z\d+.-]*:\/\//i.test(value);
export const isPem = (value: string): boolean => value.includes("-----BEGIN ");
export const isTrustDomain = (issuer: string): boolean => /^spiffe:/i.test(issuer);

/** Whoever is on the path of plain HTTP could put in keys of their own. */
export function isSafeUrl(value: string): boolean {
  const url = httpUrl.safeParse(value).success && new URL(value);
  return url && (url.protocol === "https:" || isLoopback(url.hostname));
}

const workloadIssuer = z
  .strictObject({
    id: id.describe("Your name for the issuer, which a principal's `workload` gives."),
    issuer: word.describe("The exact `iss` of its tokens or, for SPIFFE, the trust domain, as `spiffe://example.org`."),
    jwks: word
      .refine((value) => !isUrl(value) || isSafeUrl(value), "must be an https:// URL or the path of a file")
      .optional()
      .describe(
        "The URL or the path of its key set or SPIFFE bundle. The default is the `jwks_uri` in the issuer's OpenID Connect metadata.",
      ),
    ca: text(65_536)
      .min(1)
      .refine((value) => !isPem(value) || certificate.safeParse(value).success, "is not a certificate")
      .optional()
      .describe("The authorities against which the hub checks the server of the keys: PEM text or the path of a file."),
    tokenFile: word
      .optional()
      .describe("A file with a token that the hub sends as Bearer for the metadata and the keys, as Kubernetes asks."),
    maxLifetime: duration("1m", "365d").prefault("24h").describe("A token that lasts longer than this is refused."),
  })
  .superRefine(({ issuer, jwks }, context) => {
    const fault = (key: string, message: string): void => context.addIssue({ code: "custom", path: [key], message });
    if (isTrustDomain(issuer) && !/^spiffe:\/\/[a-z\d._-]+$/.test(issuer))
      fault("issuer", "must be a trust domain in lower case and with no path, such as spiffe://example.org");
    if (jwks === undefined && !isSafeUrl(issuer))
      fault("jwks", "is required, since the issuer is no https:// URL at which to discover its keys");
  });

export const workloadIssuers = z.array(workloadIssuer).max(64).default([]);

export type WorkloadIssuer = z.output<typeof workloadIssuer>;

export const workload = z.strictObject({
  issuer: id.describe("The `id` of one of `workloadIssuers`."),
  subject: word.describe("The exact `sub` of its tokens, such as `system:serviceaccount:agents:scanner`."),
});

export type Workload = z.output<typeof workload>;

/** Why no token could sign in as this workload, if none could. */
export function workloadFault(issuers: WorkloadIssuer[], { issuer: name, subject }: Workload): string | undefined {
  const issuer = issuers.find(({ id }) => id === name)?.issuer;
  if (issuer === undefined) return `no entry of workloadIssuers has the id ${name}`;
  if (isTrustDomain(issuer) && !subject.startsWith(`${issuer}/`)) return `its subject must start with ${issuer}/`;
  return undefined;
}

type Settings = Record<"users" | "agents" | "resources", { workload?: Workload }[]> & {
  url: string;
  peers: { issuer: string }[];
  workloadIssuers: WorkloadIssuer[];
};

/** For `superRefine`, on the whole config. */
export function checkWorkloads(config: Settings, context: z.RefinementCtx): void {
  const fault = (message: string, ...path: PropertyKey[]): void => context.addIssue({ code: "custom", path, message });
  const { url, peers, workloadIssuers } = config;
  for (const [index, { id, issuer }] of workloadIssuers.entries()) {
    if (workloadIssuers.findIndex((other) => other.id === id) < index)
      fault(`${id} is defined twice`, "workloadIssuers", index, "id");
    // A hub signs narrow tokens for this audience, and each could then be traded for a whole login.
    if (issuer === url || peers.some((peer) => peer.issuer === issuer))
      fault("must not be this hub or one of its peers", "workloadIssuers", index, "issuer");
  }
  for (const list of ["users", "agents", "resources"] as const) {
    for (const [index, { workload }] of config[list].entries()) {
      const message = workload && workloadFault(workloadIssuers, workload);
      if (message) fault(message, list, index, "workload");
    }
  }
}

/** Makes an issuer's paths absolute from the config file's folder. */
export function withPathsFrom(folder: string, issuer: z.input<typeof workloadIssuer>): z.input<typeof workloadIssuer> {
  const { jwks, ca, tokenFile } = issuer;
  return {
    ...issuer,
    ...(jwks && !isUrl(jwks) && { jwks: resolve(folder, jwks) }),
    ...(ca && !isPem(ca) && { ca: resolve(folder, ca) }),
    ...(tokenFile && { tokenFile: resolve(folder, tokenFile) }),
  };
}
