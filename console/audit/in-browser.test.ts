import fc from "fast-check";
import { CompactSign, exportJWK, generateKeyPair } from "jose";
import { expect, test } from "vitest";
import { onNode } from "../../src/authority/audit/on-node.ts";
import { STATEMENT_TYPES, statementReader } from "../../src/authority/audit/statement.ts";
import { EMPTY_ROOT } from "../../src/authority/merkle.ts";
import { inBrowser } from "./in-browser.ts";

test("the browser's hashes are Node's", () => {
  const text = fc.string({ unit: fc.oneof(fc.constant("\ud800"), fc.string({ unit: "binary", maxLength: 8 })) });
  fc.assert(
    fc.property(text, text, (one, other) => {
      const [left, right] = [onNode.digest(one), onNode.digest(other)];
      expect([inBrowser.digest(one), inBrowser.nodeHash(left, right)]).toEqual([left, onNode.nodeHash(left, right)]);
    }),
  );
});

test.each(Object.entries({ onNode, inBrowser }))(
  "%s reads what jose signs, and nothing else",
  async (_, primitives) => {
    const [ours, theirs] = [await generateKeyPair("ES256"), await generateKeyPair("ES256")];
    const key = { ...(await exportJWK(ours.publicKey)), kid: "k" };
    const sign = (header = {}, { privateKey } = ours, size = 0) =>
      new CompactSign(Buffer.from(JSON.stringify({ size, root: EMPTY_ROOT })))
        .setProtectedHeader({ alg: "ES256", typ: STATEMENT_TYPES.checkpoint, kid: "k", ...header })
        .sign(privateKey, { crit: { extra: true } });
    const read = (jws, changes = {}) =>
      statementReader({ keys: [{ ...key, ...changes }] }, primitives)("checkpoint", jws);

    // Half of all signatures have the high value of s.
    for (let size = 0; size < 16; size++)
      expect(await read(await sign({}, ours, size))).toMatchObject({ size, kid: "k" });
    const good = await sign();
    await expect(read(await sign({}, theirs))).rejects.toThrow("invalid signature");
    for (const x of [key.y, "", 7]) await expect(read(good, { x })).rejects.toThrow("invalid signature");
    for (const other of [
      { kid: "j" },
      { kty: "OKP" },
      { crv: "P-384" },
      { alg: "ES384" },
      { use: "enc" },
      { key_ops: [] },
    ])
      await expect(read(good, other)).rejects.toThrow("not in the key set");
    const unsigned = good.replace(/^[^.]+/, Buffer.from('{"alg":"none","kid":"k"}').toString("base64url"));
    for (const jws of [unsigned, `A${good}`, await sign({ kid: undefined }), await sign({ crit: ["extra"], extra: 1 })])
      await expect(read(jws)).rejects.toThrow("not an ES256 JWS");
    await expect(read(await sign({ typ: STATEMENT_TYPES.end }))).rejects.toThrow("not of the type");
    await expect(read(await sign({}, ours, -1))).rejects.toThrow("no size and root");
    for (const jwks of [null, {}, { keys: [null] }])
      expect(() => statementReader(jwks, primitives)).toThrow("not a JWKS");
  },
);
