import { createPrivateKey, generateKeyPairSync, type KeyObject, randomBytes, randomUUID, scrypt } from "node:crypto";
import { SignJWT } from "jose";
import type { Dispatcher } from "undici";
import { Prover } from "../authority/dpop.ts";
import type { TextOrFile } from "../net/follow-files.ts";
import type { OutboundRequest } from "../net/http.ts";
import { NO_REFERENCE } from "../net/reference.ts";
import type { Tls } from "../net/tls-files.ts";
import { variable } from "../net/variable.ts";
import { ClientTls } from "./client-tls.ts";
import { LegateError } from "./error.ts";
import { followSecret, secretInEnvironment } from "./files.ts";
import { readTokenFile, tokenFileOf } from "./token-file.ts";

/** What one agent's own authentication takes. Its card says where each goes. */
export interface AgentCredentials {
  apiKey?: string;
  basic?: { username: string; password: string };
  bearer?: string;
  /** For the client credentials flow of an OAuth 2.0 or OpenID Connect scheme. */
  oauth?: { clientId: string; clientSecret: string; audience?: string };
}

/** Who is calling which hub. It signs in with `secret`, `privateKey` or `tokenFile`, or else with the certificate in `tls`. */
export interface Credentials {
  /** The hub's `url`. Default: the environment's `LEGATE_HUB`. */
  hub?: string;
  /** The principal's id. Default: `LEGATE_ID`. */
  id?: string;
  /** An agent's or a resource's `secret`, or a user's `apiKey`. Default: `LEGATE_SECRET`, or the file that `LEGATE_SECRET_FILE` names. */
  secret?: TextOrFile;
  /** A private key, as PEM or JWK text, whose public half is in the principal's `jwks`. */
  privateKey?: TextOrFile;
  /** A file with the token that its platform gives the principal's `workload`. It is read again at each use. Default: `LEGATE_TOKEN_FILE`. */
  tokenFile?: string;
  /**
   * For `legate login`, in place of credentials: gives the user's current login token. It is called as each runs out.
   * @internal
   */
  login?: () => Promise<{ access_token: string; expires_in: number; scope: string }>;
  /** Binds every token to a key of this process, so that a stolen one is useless. With a certificate in `tls`, they are bound to that. */
  binding?: "dpop";
  /** By agent id, for direct calls. An agent whose security they do not meet is called through the gateway. */
  agentCredentials?: Record<string, AgentCredentials>;
  /** In PEM: the client certificate and its key, and the authorities that servers are checked against. */
  tls?: { cert?: TextOrFile; key?: TextOrFile; ca?: TextOrFile };
}

const ASSERTION_TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

function setting(name: "hub" | "id", given: Credentials): string {
  const key = `LEGATE_${name.toUpperCase()}`;
  const value = given[name] ?? variable(key);
  if (!value)
    throw new LegateError(
      "not_configured",
      `${name} is not set: pass it, set ${key}, or start the program with \`legate run <id> -- <command>\``,
    );
  return value;
}

/** Reads PEM or JWK text. Undefined if it is neither. */
export function privateKeyFrom(text: string): KeyObject | undefined {
  try {
    return createPrivateKey(text.trimStart().startsWith("{") ? { key: JSON.parse(text), format: "jwk" } : text);
  } catch {
    return undefined;
  }
}

function assertionKey(text: string): { key: KeyObject; alg: string } {
  const key = privateKeyFrom(text);
  const algorithms: Record<string, string> = {
    prime256v1: "ES256",
    secp384r1: "ES384",
    rsa: "RS256",
    ed25519: "Ed25519",
  };
  const alg = algorithms[key?.asymmetricKeyDetails?.namedCurve ?? key?.asymmetricKeyType ?? ""];
  if (!key || !alg)
    throw new LegateError(
      "not_configured",
      "privateKey must be a P-256, P-384, RSA or Ed25519 key, as PEM or JWK text",
    );
  return { key, alg };
}

/** What a request needs in order to present a token. */
type Presentation = Required<Pick<OutboundRequest, "headers">> & Pick<OutboundRequest, "dpop" | "dispatcher">;

/** How one principal proves itself: to the token endpoint, and beside each token that it presents. */
export class Identity {
  readonly hub: string;
  readonly id: string;
  readonly prover: Prover | undefined;
  readonly dispatcher: Dispatcher | undefined;
  readonly hasCertificate: boolean;
  readonly #agentCredentials: Map<string, AgentCredentials>;
  readonly #secret: (() => string) | undefined;
  readonly #tls: ClientTls | undefined;
  readonly #assertionKey: (() => { key: KeyObject; alg: string }) | undefined;
  readonly #tokenFile: string | undefined;

  constructor(credentials: Credentials) {
    const { privateKey, binding, tls } = credentials;
    const hub = URL.parse(setting("hub", credentials));
    if (!hub || !/^https?:$/.test(hub.protocol))
      throw new LegateError("not_configured", "hub must be an http:// or https:// URL");
    if (binding !== undefined && binding !== "dpop")
      throw new LegateError("not_configured", 'binding must be "dpop"; for mutual TLS, pass tls');
    this.hub = hub.origin + hub.pathname.replace(/\/+$/, "");
    this.id = setting("id", credentials);
    this.#assertionKey = privateKey === undefined ? undefined : followSecret("privateKey", privateKey, assertionKey);
    this.#tokenFile = tokenFileOf(credentials);
    const needsSecret = !this.#assertionKey && !this.#tokenFile && !tls?.cert && !credentials.login;
    const secret = this.#tokenFile ? undefined : (credentials.secret ?? secretInEnvironment());
    if (needsSecret && !secret)
      throw new LegateError("not_configured", "secret is not set: pass it, or set LEGATE_SECRET or LEGATE_SECRET_FILE");
    this.#secret = secret ? followSecret("secret", secret, String) : undefined;
    this.prover = binding && new Prover(generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey);
    this.#tls = tls && new ClientTls(tls);
    this.hasCertificate = tls?.cert !== undefined;
    this.#agentCredentials = new Map(Object.entries(credentials.agentCredentials ?? {}));
    this.dispatcher = this.#tls?.current.dispatcher;
  }

  /** The certificate that new tokens are bound to. */
  get certificate(): string | undefined {
    return this.#tls?.current.tls().cert;
  }

  /** For a connection that presents `token`, and that no dispatcher makes. */
  tlsFor(token: string): Tls | undefined {
    return this.#tls?.beside(claimsText(token)).tls();
  }

  dispatcherFor(token: string | undefined): Dispatcher | undefined {
    return token === undefined ? this.dispatcher : this.#tls?.beside(claimsText(token)).dispatcher;
  }

  credentialsFor(agent: string): AgentCredentials | undefined {
    return this.#agentCredentials.get(agent);
  }

  /** 32 bytes that every holder of this credential arrives at. scrypt slows guesses at a secret from what is made of them. */
  derive(purpose: string): Promise<Buffer> {
    const credential =
      this.#assertionKey?.().key.export({ format: "jwk" }).d ??
      (this.#secret?.() || this.#tls?.current.tls().key || randomBytes(32));
    return new Promise((resolve, reject) =>
      scrypt(credential, `legate ${purpose}\n${this.hub}\n${this.id}`, 32, (error, bytes) =>
        error ? reject(error) : resolve(bytes),
      ),
    );
  }

  /** The form fields of client authentication. */
  async fields(): Promise<Record<string, string | undefined>> {
    if (this.#tokenFile)
      return {
        client_id: this.id,
        client_assertion_type: ASSERTION_TYPE,
        client_assertion: await readTokenFile(this.#tokenFile),
      };
    if (!this.#assertionKey) return { client_id: this.id, client_secret: this.#secret?.() };
    const { key, alg } = this.#assertionKey();
    const claims = { iss: this.id, sub: this.id, aud: this.hub, jti: randomUUID() };
    return {
      client_id: this.id,
      client_assertion_type: ASSERTION_TYPE,
      client_assertion: await new SignJWT(claims)
        .setProtectedHeader({ alg })
        .setIssuedAt()
        .setExpirationTime("60s")
        .sign(key),
    };
  }

  /** The gateway gives a bearer token to an agent that is not registered with a `binding`, whatever key it has. */
  present(token: string | undefined): Presentation {
    const [{ prover }, dispatcher] = [this, this.dispatcherFor(token)];
    if (token === undefined) return { headers: {}, dpop: prover && { prover }, dispatcher };
    const bound = prover && isDpopBound(token);
    return {
      headers: {
        authorization: `${bound ? "DPoP" : "Bearer"} ${token}`,
        ...(claimsText(token).includes('"kind":"login"') && NO_REFERENCE),
      },
      dpop: bound ? { prover, token } : undefined,
      dispatcher,
    };
  }
}

const claimsText = (token: string): Buffer => Buffer.from(token.split(".")[1] ?? "", "base64url");

export function isDpopBound(token: string): boolean {
  return claimsText(token).includes('"cnf":{"jkt"');
}
