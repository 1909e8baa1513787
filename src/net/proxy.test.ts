import { inspect } from "node:util";
import { expect, test } from "vitest";
import { proxyFor } from "./proxy.ts";

const both = { HTTPS_PROXY: "http://secure.test:3128", HTTP_PROXY: "plain.test:8080" };
const via = (url, env = {}) => proxyFor(new URL(url), { ...both, ...env })?.origin;

test("each scheme has its variable, and lower case comes first", () => {
  expect([via("https://a.test"), via("http://a.test")]).toEqual(["http://secure.test:3128", "http://plain.test:8080"]);
  expect(via("https://a.test", { https_proxy: "https://lower.test" })).toBe("https://lower.test");
  expect(via("https://a.test", { HTTPS_PROXY: "" })).toBeUndefined();
  expect(via("https://a.test", { no_proxy: "a.test", NO_PROXY: "b.test" })).toBeUndefined();
});

test.each(["localhost", "LOCALHOST.", "a.localhost", "127.0.0.1", "127.9.9.9", "[::1]", "[::ffff:7f00:1]", "0.0.0.0"])(
  "%s is never proxied",
  (host) => expect(via(`https://${host}`)).toBeUndefined(),
);

test.each([
  ["*", "a.test", true],
  ["b.test, A.test", "x.a.test", true],
  [".a.test", "a.test", true],
  ["*.a.test", "x.a.test.", true],
  ["a.test", "nota.test", false],
  ["a.test:443", "a.test", true],
  ["a.test:443", "a.test:8443", false],
  ["192.0.2.0/24", "192.0.2.7", true],
  ["192.0.2.0/24", "198.51.100.7", false],
  ["2.7", "192.0.2.7", false],
  ["2001:db8::1", "[2001:db8::1]", true],
  ["[2001:db8::1]:80", "[2001:db8::1]", false],
])("NO_PROXY=%s exempts %s: %s", (NO_PROXY, host, exempt) => {
  expect(via(`https://${host}`, { NO_PROXY }) === undefined).toBe(exempt);
});

test.each(["socks5://me:hunter2@p.test", "http://me:hunter2@p.test:port", "http://me:hunter2%@p.test"])(
  "%s is refused, and not repeated",
  async (HTTPS_PROXY) => {
    const error = await (async () => via("https://a.test", { HTTPS_PROXY }))().catch((thrown) => thrown);
    expect(error.message).toContain("HTTPS_PROXY must be");
    expect(inspect(error)).not.toContain("hunter2");
  },
);
