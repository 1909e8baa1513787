import { randomInt } from "node:crypto";
import { createServer } from "node:net";

const given = new Set<number>();

/** A free loopback address. Its port is below the ephemeral range, so no outgoing connection takes it meanwhile. */
export async function freeUrl(): Promise<string> {
  for (let attempt = 0; attempt < 100; attempt++) {
    const port = randomInt(10_100, 32_000);
    if (given.has(port)) continue;
    given.add(port);
    if (await isFree(port)) return `http://127.0.0.1:${port}`;
  }
  throw new Error("found no port that can be listened on at 127.0.0.1");
}

function isFree(port: number): Promise<boolean> {
  const probe = createServer();
  return new Promise((resolve) => {
    probe.once("error", () => resolve(false)).listen(port, "127.0.0.1", () => probe.close(() => resolve(true)));
  });
}
