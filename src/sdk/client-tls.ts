import { X509Certificate } from "node:crypto";
import type { Dispatcher } from "undici";
import { newDispatcher } from "../net/http.ts";
import { certificateThumbprint } from "../net/possession.ts";
import { type CurrentTls, CurrentTlsDispatcher, followTls, type Tls, type TlsSources } from "../net/tls-files.ts";
import { FILE_LOG, readOption } from "./files.ts";

interface Shown {
  tls: CurrentTls;
  dispatcher: Dispatcher;
}

/**
 * A principal's TLS settings. Its tokens are renewed when its certificate is replaced. One that was already on its way
 * is bound to the certificate before (RFC 8705 §3), so that one is kept, for such tokens alone.
 */
export class ClientTls {
  readonly current: Shown;
  #latest: Tls;
  #previous: (Shown & { claim: string }) | undefined;

  constructor(sources: TlsSources) {
    const files = readOption("tls", () => followTls(sources, FILE_LOG));
    this.#latest = files();
    const tls = (): Tls => {
      const [before, now] = [this.#latest, files()];
      this.#latest = now;
      if (before.cert && before.cert !== now.cert) this.#retire(before.cert, before.key);
      return now;
    };
    this.current = { tls, dispatcher: new CurrentTlsDispatcher(tls, newDispatcher) };
  }

  #retire(cert: string, key: string | undefined): void {
    this.#previous?.dispatcher.close().catch(() => {});
    let kept: Tls | undefined;
    // Servers are always checked against the authorities of now.
    const tls = (): Tls => {
      if (!kept || kept.ca !== this.#latest.ca) kept = { ...this.#latest, cert, key };
      return kept;
    };
    const [old, now] = [cert, this.#latest.cert as string].map((pem) =>
      certificateThumbprint(new X509Certificate(pem)),
    );
    // If only the chain has changed, the new one serves every token.
    this.#previous =
      old === now
        ? undefined
        : { claim: `"x5t#S256":"${old}"`, tls, dispatcher: new CurrentTlsDispatcher(tls, newDispatcher) };
  }

  /** What to show beside a token with these claims. */
  beside(claims: Buffer): Shown {
    this.current.tls();
    return this.#previous && claims.includes(this.#previous.claim) ? this.#previous : this.current;
  }
}
