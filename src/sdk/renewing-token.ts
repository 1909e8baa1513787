import { isTransient } from "./error.ts";

export interface TokenReply {
  access_token: string;
  expires_in: number;
  scope: string;
  refresh_token?: string;
  delegation_id?: string;
  room?: string;
}

const MAX_MARGIN_MS = 30_000;

/** A token that is fetched when first needed, and again shortly before it expires. */
export class RenewingToken {
  readonly #fetch: (previous?: TokenReply) => Promise<TokenReply>;
  readonly #certificate: (() => unknown) | undefined;
  #boundTo: unknown;
  #reply: TokenReply | undefined;
  #renewAt = 0;
  #expiresAt = 0;
  #pending: Promise<TokenReply> | undefined;

  /** It is also fetched again when `certificate` gives another, since it is bound to the one that it was fetched with. */
  constructor(fetch: (previous?: TokenReply) => Promise<TokenReply>, certificate?: () => unknown) {
    this.#certificate = certificate;
    this.#fetch = fetch;
  }

  async get(): Promise<string> {
    return (await this.reply()).access_token;
  }

  async reply(): Promise<TokenReply> {
    if (this.#reply && Date.now() < this.#renewAt && this.#boundTo === this.#certificate?.()) return this.#reply;
    this.#pending ??= this.#renew().finally(() => {
      this.#pending = undefined;
    });
    return this.#pending;
  }

  /** Makes the next use fetch a new one. */
  discard(): void {
    this.#renewAt = 0;
    this.#expiresAt = 0;
  }

  async #renew(): Promise<TokenReply> {
    try {
      const certificate = this.#certificate?.();
      this.#reply = await this.#fetch(this.#reply);
      this.#boundTo = certificate;
    } catch (error) {
      // A hub that is briefly away has not said no. After a refusal, the old token is never sent again.
      if (this.#reply && isTransient(error) && Date.now() < this.#expiresAt) return this.#reply;
      this.discard();
      throw error;
    }
    // `exp` is in whole seconds, so a token may last up to a second less than it says.
    const lifetime = (this.#reply.expires_in - 1) * 1000;
    this.#expiresAt = Date.now() + lifetime;
    this.#renewAt = this.#expiresAt - Math.min(MAX_MARGIN_MS, lifetime / 3);
    return this.#reply;
  }
}
