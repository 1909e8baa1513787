import type { Context } from "../context.ts";
import type { Principal } from "../directory/principal.ts";
import { authenticate } from "../directory/principals.ts";
import { ID_PATTERN } from "../fields.ts";
import { OAuthError } from "./error.ts";
import type { Form } from "./form.ts";

export const CLIENT_AUTHENTICATION_METHODS = ["client_secret_basic", "client_secret_post"];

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
  { store, keys }: Context,
  form: Form,
  authorization: string | undefined,
): Promise<Principal | undefined> {
  const basic = /^basic +(\S*)/i.exec(authorization ?? "")?.[1];
  const [formId, formSecret] = [form.get("client_id"), form.get("client_secret")];
  if (basic === undefined && formSecret === undefined) return undefined;
  // RFC 6749 §2.3: one method a request.
  if (basic !== undefined && formSecret !== undefined) {
    throw new OAuthError(
      "invalid_request",
      "send the client's secret in the Authorization header or in the form, not both",
    );
  }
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
