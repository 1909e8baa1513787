import { createPrivateKey, type KeyObject, X509Certificate } from "node:crypto";
import { createSecureContext, type Server } from "node:tls";
import { Dispatcher } from "undici";
import { type FileLog, followFiles, isFile, type TextOrFile } from "./follow-files.ts";
import { isCurrent } from "./presented.ts";
import { readRegularFile } from "./secret-file.ts";

/** Certificates, keys and authorities that are replaced while the process runs. */

/** In PEM. */
export interface Tls {
  cert?: string;
  key?: string;
  ca?: string;
}

export type TlsSources = { [Name in keyof Tls]?: TextOrFile };

/** Gives the same object for as long as nothing changes. */
export type CurrentTls = () => Tls;

/** @limit Library and CLI: A file of certificates, or of a key, is at most {MAX_PEM_BYTES}. */
const MAX_PEM_BYTES = 1024 * 1024;

const read = (file: string): string => readRegularFile(file, MAX_PEM_BYTES);

/** OpenSSL passes over a certificate that is cut off, and Node takes an empty `ca` to mean the system's authorities. */
function firstCertificate(text: string, what: string): X509Certificate {
  try {
    const blocks = text.split(/(?=-----BEGIN )/).filter((block) => /^-----BEGIN (TRUSTED )?CERT/.test(block));
    const [first] = blocks.map((block) => new X509Certificate(block));
    if (first) return first;
  } catch {
    throw new Error(`${what} is damaged or cut off`);
  }
  throw new Error(`${what} holds no certificate in PEM`);
}

function privateKeyIn(text: string): KeyObject {
  try {
    return createPrivateKey(text);
  } catch {
    throw new Error("the key is not a private key in PEM with no passphrase");
  }
}

function checkPair({ cert = "", key = "" }: Tls, before: Tls | undefined): void {
  const leaf = firstCertificate(cert, "the certificate's file");
  // OpenSSL compares the two only if they are of one algorithm.
  if (!leaf.checkPrivateKey(privateKeyIn(key))) throw new Error("the key is not the certificate's");
  if (before?.cert && !isCurrent(leaf) && isCurrent(new X509Certificate(before.cert)))
    throw new Error(`the certificate is valid only from ${leaf.validFrom} to ${leaf.validTo}`);
  createSecureContext({ cert, key });
}

/**
 * A certificate and its key change together. The authorities change by themselves, so that a bad file of the one kind
 * holds up no change to the other. `earlier` is what has been read from the files before.
 */
export function followTls({ cert, key, ca, ...rest }: TlsSources, log: FileLog, earlier?: Tls): CurrentTls {
  const pair = followFiles<Tls>([cert, key], {
    read,
    log,
    earlier: earlier && [earlier.cert, earlier.key],
    make([certText, keyText], before) {
      const made = { cert: certText, key: keyText };
      if ([cert, key].some(isFile) && (before || !earlier)) checkPair(made, before);
      return made;
    },
  });
  const authorities = followFiles<string | undefined>([ca], {
    read,
    log,
    earlier: earlier && [earlier.ca],
    make([text], before) {
      if (isFile(ca) && (before || !earlier)) firstCertificate(text ?? "", "the authorities' file");
      return text;
    },
  });
  let tls: Tls | undefined;
  return () => {
    const [{ cert, key }, ca] = [pair(), authorities()];
    if (!tls || tls.cert !== cert || tls.key !== key || tls.ca !== ca) tls = { ...rest, cert, key, ca };
    return tls;
  };
}

/** For settings that hold both the text and, where it came from a file, that file's path. */
export function followTlsFrom(texts: Tls, files: Tls = {}, log: FileLog): CurrentTls {
  const source = (name: keyof Tls): TextOrFile | undefined => (files[name] ? { file: files[name] } : texts[name]);
  return followTls({ cert: source("cert"), key: source("key"), ca: source("ca") }, log, texts);
}

/** Each new connection gets the current certificate. Those that are open are left alone. */
export function serveCurrent(server: Server, current: CurrentTls): void {
  let served: Tls | undefined;
  server.prependListener("connection", () => {
    const tls = current();
    // A client's certificate is judged with each request, and not in the handshake.
    if (tls !== served) server.setSecureContext({ ...tls, ca: undefined });
    served = tls;
  });
}

/** Starts a new pool at each change, since an open connection or a resumed session would show the old certificate. */
export class CurrentTlsDispatcher extends Dispatcher {
  readonly #current: CurrentTls;
  readonly #open: (tls: Tls) => Dispatcher;
  #pool: { tls: Tls; dispatcher: Dispatcher } | undefined;

  constructor(current: CurrentTls, open: (tls: Tls) => Dispatcher) {
    super();
    this.#current = current;
    this.#open = open;
  }

  override dispatch(options: Dispatcher.DispatchOptions, handler: Dispatcher.DispatchHandler): boolean {
    const tls = this.#current();
    if (this.#pool?.tls !== tls) {
      // Requests that are under way finish first.
      this.#pool?.dispatcher.close().catch(() => {});
      this.#pool = { tls, dispatcher: this.#open(tls) };
    }
    return this.#pool.dispatcher.dispatch(options, handler);
  }

  override async close(): Promise<void> {
    await this.#pool?.dispatcher.close();
  }

  override async destroy(): Promise<void> {
    await this.#pool?.dispatcher.destroy();
  }
}
