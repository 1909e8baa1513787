import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { freePort } from "../../tests/support/ports.ts";
import type { History } from "../history.ts";

export interface Ledger {
  url: string;
  /** The `key` of each payment, as often as it was made. */
  payments: string[];
  purchases: History["purchases"];
  close(): void;
}

/** An HTTP API that pays whenever it is asked to, and takes `ms` to answer, so that kills land inside calls. */
export async function startLedger(): Promise<Ledger> {
  const [port, payments] = [await freePort(), [] as string[]];
  const purchases: Ledger["purchases"] = [];
  const server = createServer((request, response) =>
    json(request).then(
      (body) => {
        const { key, ms, delegation, amount } = body as { key: string; ms: number; delegation: string; amount: number };
        payments.push(key);
        if (request.url === "/purchases") purchases.push({ delegation, amount });
        setTimeout(() => response.end("{}"), ms);
      },
      () => response.destroy(),
    ),
  );
  await once(server.listen(port, "127.0.0.1"), "listening");
  return { url: `http://127.0.0.1:${port}`, payments, purchases, close: () => server.close().closeAllConnections() };
}
