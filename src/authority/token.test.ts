import { KeyObject } from "node:crypto";
import fc from "fast-check";
import { exportJWK, generateKeyPair, jwtVerify, SignJWT, UnsecuredJWT } from "jose";
import { expect, test } from "vitest";
import { chainClaims, chainOf } from "./claims.ts";
import { tokenChecker, tokenSigner } from "./token.ts";

const issuer = "https://hub.example";
const pair = await generateKeyPair("ES256");
const stranger = await generateKeyPair("ES256");
const check = tokenChecker(issuer, [{ ...(await exportJWK(pair.publicKey)), kid: "k1" }]);
const now = Math.floor(Date.now() / 1000);
const claims = { iss: issuer, sub: "user", iat: now, exp: now + 60 };
const sign = (payload = {}, header = {}, key = pair.privateKey) =>
  new SignJWT({ ...claims, ...payload })
    .setProtectedHeader({ alg: "ES256", typ: "at+jwt", kid: "k1", ...header })
    .sign(key);

test("a remembered token still expires", async () => {
  const token = await sign();
  expect(check(token).claims).toEqual(claims);
  expect(check(token, (now + 60) * 1000).fault).toBe("the token has expired; get a new one from the hub");
});

test("a remembered signature does not vouch for another payload", async () => {
  const [good, other] = [await sign(), await sign({ sub: "admin" })];
  expect(check(good).claims.sub).toBe("user");
  expect(check([...other.split(".").slice(0, 2), good.split(".")[2]].join(".")).fault).toContain("signature");
});

test.each([
  ["not a JWT", async () => "a.b"],
  ["ES256", async () => new UnsecuredJWT(claims).encode()],
  ["ES256", () => sign({}, { alg: "HS256" }, new Uint8Array(32))],
  ["not an access token", () => sign({}, { typ: "JWT" })],
  ["not a JWT", async () => `${await sign()}=`],
  ["not a JWT", async () => `${btoa("null").replaceAll("=", "")}.e30.`],
  ["critical", () => sign({}, { crit: ["b64"], b64: true })],
  ["signature is invalid", async () => (await sign()).replace(/[^.]*$/, "")],
  ["signature is invalid", async () => (await sign()).replace(/[^.]*$/, "A".repeat(86))],
  ["signature is invalid", async () => `${await sign()}AA`],
  // The last character has four bits to spare, so the next in the alphabet decodes to the same signature.
  ["signature is invalid", async () => (await sign()).replace(/.$/, (last) => "BRhx"["AQgw".indexOf(last)])],
  ["does not publish", () => sign({}, { kid: "k2" })],
  ["signature is invalid", () => sign({}, {}, stranger.privateKey)],
  ["not issued by", () => sign({ iss: "https://other.example" })],
  ["no lifetime", () => sign({ exp: undefined })],
  ["in the future", () => sign({ iat: now + 600, exp: now + 900 })],
  ["longer than", () => sign({ pad: "x".repeat(30_000) })],
])("refuses with %s (%#)", async (cause, make) => {
  expect(check(await make()).fault).toContain(cause);
  expect((await check.inPool(await make())).fault).toContain(cause);
});

test("what the signer makes is a JWT to jose, whatever text it holds", async () => {
  const signer = tokenSigner("k1", KeyObject.from(pair.privateKey));
  await fc.assert(
    fc.asyncProperty(fc.string({ unit: "binary" }), async (sub) => {
      const token = await signer({ ...claims, sub });
      expect((await jwtVerify(token, pair.publicKey, { typ: "at+jwt" })).payload).toEqual({ ...claims, sub });
      expect((await check.inPool(token)).claims).toEqual({ ...claims, sub });
    }),
    { seed: 9, numRuns: 50 },
  );
});

test("every shape gives its chain back", () => {
  const chains = fc.array(fc.string({ minLength: 1 }), { minLength: 2, maxLength: 7 });
  fc.assert(
    fc.property(chains, fc.constantFrom("handoff-list", "handoff-nested", "held"), (chain, shape) => {
      expect(chainOf(JSON.parse(JSON.stringify(chainClaims(shape, chain))))).toEqual(chain);
    }),
  );
});
