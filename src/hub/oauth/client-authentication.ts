import { ID_PATTERN } from "../../authority/ids.ts";
import type { Presented } from "../../net/presented.ts";
import type { Context } from "../context.ts";
import type { Principal } from "../directory/principal.ts";
import { authenticate } from "../directory/principals.ts";
import { clientOfAssertion } from "./client-assertion.ts";
import { clientOfCertificate } from "./client-certificate.ts";
import { OAuthError } from "./error.ts";
import type { Form } from "./form.ts";

export const CLIENT_AUTHENTICATION_METHODS = [
  "client_secret_basic",
  "client_secret_post",
  "private_key_jwt",
  "tls_client_auth",
  "self_signed_tls_client_auth",
];

/** RFC 6749 §2.3.1 form-encodes both halves. `curl -u` and many clients do not, so both readings are tried. */
function basicCredentials(encoded: string): [string, string][] {
  const [, id = "", secret = ""] = /^([^:]*):(.*)$/s.exec(Buffer.from(encoded, "base64").toString()) ?? [];
  const decode = (part: string): string => new URLSearchParams(`v=${part.replaceAll("&", "%26")}`).get("v") ?? "";
  return [
    [decode(id), decode(secret)],
    [id, secret],
  ];
}

/** The client that the request's credentials prove, or undefined if it has none. Wrong ones are an error. */
export async function authenticateClient(
  context: Context,
  form: Form,
  presented: Presented,
): Promise<Principal | undefined> {
  const { store, keys } = context;
  const basic = /^basic +(\S*)/i.exec(presented.headers.authorization ?? "")?.[1];
  const [formId, formSecret, assertion] = [
    form.get("client_id"),
    form.get("client_secret"),
    form.get("client_assertion"),
  ];
  const methods = [basic, formSecret, assertion].filter((given) => given !== undefined).length;
  // RFC 6749 §2.3. A certificate beside another method only binds the token.
  if (methods > 1)
    throw new OAuthError("invalid_request", "authenticate in one way: the Authorization header or the form, not both");
  if (assertion !== undefined) return clientOfAssertion(context, form, assertion);
  if (methods === 0)
    return formId === undefined ? undefined : clientOfCertificate(context, formId, presented.certificate?.());
  const readings = basic === undefined ? [[formId ?? "", formSecret ?? ""] as const] : basicCredentials(basic);
  for (const [id, secret] of readings) {
    const client = ID_PATTERN.test(id) ? await authenticate(store, keys, id, secret) : undefined;
    if (client && (formId ?? id) === id) return client;
  }
  throw new OAuthError("invalid_client", "the client is unknown or disabled, or its secret is wrong");
}

export function requireClient(client: Principal | undefined, purpose: string): Principal {
  if (!client) throw new OAuthError("invalid_client", `${purpose} needs the client's credentials`);
  return client;
}
