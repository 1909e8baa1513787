import { type ReactNode, useState } from "react";
import type { Schemas } from "../api/client.ts";
import { visible } from "../content/visible.ts";
import { Field } from "../ui/fields.tsx";
import { EXACT, type Patch, textIn } from "./form.tsx";

/** The credentials that the hub presents to an agent or a resource. The hub never shows a stored one. */

type Required = Schemas["RequiredCredential"];

const NAMES: Record<string, string> = {
  apiKey: "API key",
  bearer: "bearer token",
  basic: "user name and password",
  oauth: "OAuth client",
  perUser: "setting for users' own accounts",
  tls: "TLS configuration",
  headers: "set of secret headers",
  certificate: "client certificate",
  other: "credential that the console cannot set",
};

export const credentialName = (kind: string): string => NAMES[kind] ?? kind;

const CHOICES: Record<string, string> = {
  apiKey: "An API key",
  bearer: "A bearer token",
  basic: "A user name and password",
  oauth: "An OAuth client",
  perUser: "Each user's own token",
};

/** Each of these fills the Authorization header, so the hub keeps only one of them. */
const RIVALS = ["bearer", "basic", "oauth", "perUser"];

const SECRET = { type: "password", autoComplete: "new-password" } as const;

interface KindProps {
  /** What the card says of this kind. */
  asked?: Required;
  /** One of this kind is stored, so an empty field keeps its value. */
  kept: boolean;
}

function ApiKey({ asked, kept }: KindProps): ReactNode {
  const usual = asked ? "As the card says" : "In a header";
  return (
    <>
      <Field label="API key">
        <input name="apiKey.value" required={!kept} {...SECRET} />
      </Field>
      <div className="record">
        <Field label="Where the key goes">
          <select name="apiKey.in">
            <option value="">{kept ? "As before" : usual}</option>
            {(kept || asked) && <option value="header">In a header</option>}
            <option value="query">In the query</option>
            <option value="cookie">In a cookie</option>
          </select>
        </Field>
        <Field label="Under the name">
          <input name="apiKey.name" placeholder={kept ? "As before" : visible(asked?.name ?? "X-API-Key")} {...EXACT} />
        </Field>
      </div>
    </>
  );
}

/** The secret goes to this address, so the card's is offered and never filled in unasked. */
function OAuth({ asked, kept }: KindProps): ReactNode {
  const [address, setAddress] = useState("");
  const [by, setBy] = useState(asked?.issuer ? "issuer" : "tokenUrl");
  const offered = by === "issuer" ? asked?.issuer : asked?.tokenUrl;
  return (
    <>
      <Field label="Find the authorization server by">
        <select name="oauth.by" value={by} onChange={({ target }) => setBy(target.value)}>
          <option value="tokenUrl">Its token endpoint</option>
          <option value="issuer">Its OpenID Connect issuer</option>
        </select>
      </Field>
      <Field
        label={by === "issuer" ? "Issuer URL" : "Token URL"}
        hint={`The hub sends the client secret to this server.${kept ? " If you fill this in, give the secret again." : ""}`}
      >
        <input
          name="oauth.address"
          type="url"
          required={!kept}
          value={address}
          onChange={({ target }) => setAddress(target.value)}
        />
      </Field>
      {offered && offered !== address && (
        <div className="row small">
          <span>
            The card names <code>{visible(offered)}</code>.
          </span>
          <button type="button" className="button small" onClick={() => setAddress(offered)}>
            Use this address
          </button>
        </div>
      )}
      <div className="record">
        <Field label="Client id">
          <input name="oauth.clientId" required={!kept} {...EXACT} />
        </Field>
        <Field label="Client secret">
          <input name="oauth.clientSecret" required={!kept || address !== ""} {...SECRET} />
        </Field>
      </div>
      <div className="record">
        <Field label="OAuth scopes (optional)">
          <input name="oauth.scope" defaultValue={kept ? undefined : asked?.scope} {...EXACT} />
        </Field>
        <Field label="Audience (optional)">
          <input name="oauth.audience" {...EXACT} />
        </Field>
      </div>
      <Field label="Send the client secret">
        <select name="oauth.method">
          <option value="">{kept ? "As before" : "By HTTP Basic"}</option>
          {kept && <option value="client_secret_basic">By HTTP Basic</option>}
          <option value="client_secret_post">In the form</option>
        </select>
      </Field>
    </>
  );
}

interface Props {
  of: "agent" | "resource";
  /** The keys of the stored `auth`, when editing. */
  stored?: string[];
  requires?: Required[][];
}

/** `authIn` reads it. For a new agent, it opens at the first of the card's alternatives that it can meet. */
export function CredentialFields({ of, stored: editing, requires = [] }: Props): ReactNode {
  const stored = editing ?? [];
  const led = editing ? [] : (requires.find((all) => all.every(({ kind }) => kind in CHOICES)) ?? []);
  const [chosen, setChosen] = useState<string>();
  const [ticked, setTicked] = useState<boolean>();
  const kind = chosen ?? (led.find((one) => one.kind !== "apiKey") ?? led[0])?.kind ?? "";
  const keyToo =
    RIVALS.includes(kind) && (ticked ?? (chosen === undefined && led.some((one) => one.kind === "apiKey")));
  const about = (kind: string): KindProps => ({
    asked: requires.flat().find((one) => one.kind === kind),
    kept: stored.includes(kind),
  });
  const { kept } = about(kind);
  const offered = Object.entries(CHOICES).filter(
    ([key]) => key !== "perUser" || (of === "resource" && !stored.includes(key)),
  );
  return (
    <fieldset className="stack credentials">
      <Field
        label={`Credential for calling the ${of}`}
        hint={
          kept
            ? "A field that you leave empty keeps its stored value."
            : "The hub stores it encrypted, and never shows it again."
        }
      >
        <select name="credential" value={kind} onChange={({ target }) => setChosen(target.value)}>
          <option value="">{stored.length > 0 ? "Keep what is stored" : "None"}</option>
          {offered.map(([key, text]) => (
            <option key={key} value={key}>
              {text}
              {about(key).asked && " (its card asks for this)"}
            </option>
          ))}
        </select>
      </Field>
      {kind === "bearer" && (
        <Field label="Bearer token">
          <input name="bearer" required={!kept} {...SECRET} />
        </Field>
      )}
      {kind === "basic" && (
        <div className="record">
          <Field label="User name">
            <input name="basic.username" required={!kept} {...EXACT} />
          </Field>
          <Field label="Password">
            <input name="basic.password" required={!kept} {...SECRET} />
          </Field>
        </div>
      )}
      {kind === "oauth" && <OAuth {...about("oauth")} />}
      {kind === "perUser" && (
        <Field
          label="Help for users (optional)"
          hint="Say where to make a token. Users paste theirs under My accounts."
        >
          <input name="perUser.help" maxLength={1024} />
        </Field>
      )}
      {RIVALS.includes(kind) && (
        <label className="check">
          <input type="checkbox" checked={keyToo} onChange={({ target }) => setTicked(target.checked)} />
          Send an API key too
        </label>
      )}
      {(kind === "apiKey" || keyToo) && <ApiKey {...about("apiKey")} />}
      {stored
        .filter((key) => key !== kind && !(keyToo && key === "apiKey"))
        .map((key) => (
          <label key={key} className="check">
            <input type="checkbox" name="forget" value={key} />
            Delete the stored {credentialName(key)}
          </label>
        ))}
    </fieldset>
  );
}

const filled = (values: Patch): Patch | undefined => {
  const given = Object.entries(values).filter(([, value]) => value !== undefined && value !== "");
  return given.length > 0 ? Object.fromEntries(given) : undefined;
};

/** A merge patch for the stored `auth`, or with nothing stored the whole of it. Undefined if nothing is to change. */
export function authIn(fields: FormData, stored: string[] = []): Patch | undefined {
  const kind = textIn(fields, "credential");
  const group = (name: string, ...keys: string[]): Patch =>
    Object.fromEntries(keys.map((key) => [key, textIn(fields, `${name}.${key}`)]));
  const [by, address] = [textIn(fields, "oauth.by"), textIn(fields, "oauth.address")];
  const given = filled({
    apiKey: filled(group("apiKey", "value", "name", "in")),
    bearer: textIn(fields, "bearer"),
    basic: filled({ ...group("basic", "username"), password: fields.get("basic.password") ?? "" }),
    oauth: filled({
      ...(address && { ...(stored.includes("oauth") && { tokenUrl: null, issuer: null }), [by]: address }),
      ...group("oauth", "clientId", "clientSecret", "scope", "audience", "method"),
    }),
    perUser: kind === "perUser" ? { token: filled(group("perUser", "help")) ?? {} } : undefined,
  });
  const displaced = RIVALS.includes(kind) ? stored.filter((key) => key !== kind && RIVALS.includes(key)) : [];
  const deleted = [...fields.getAll("forget"), ...displaced].map((key) => [key, null]);
  return filled({ ...Object.fromEntries(deleted), ...given });
}
