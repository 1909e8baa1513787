import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { ADMIN, APPROVE, AUDIT, DELEGATE } from "../../../authority/powers.ts";
import { excess } from "../../../authority/scope.ts";
import { scopeByProvider, scopeForConsent, scopeOfOwnLogin, scopeUnderGrant } from "./login-scope.ts";

const ada = { kind: "user", id: "ada", scope: ["code:*", "docs:read"] };
const tooWide = (whose) =>
  expect.objectContaining({ code: "invalid_scope", rule: "scope_too_wide", message: expect.stringContaining(whose) });

describe("a login by a principal's own credentials", () => {
  it.each([[undefined], [ada.scope]])("has every power when %j narrows nothing", (requested) => {
    expect(scopeOfOwnLogin(ada, requested)).toEqual({
      scope: ada.scope,
      powers: [ADMIN, APPROVE, AUDIT],
      powersImplied: true,
    });
  });

  it.each([
    [["code:test"], ["code:test"], []],
    [[DELEGATE], ada.scope, []],
    [[APPROVE], [], [APPROVE]],
    [[DELEGATE, ADMIN], ada.scope, [ADMIN]],
  ])("has only the powers that %j names", (requested, scope, powers) => {
    expect(scopeOfOwnLogin(ada, requested)).toEqual({ scope, powers });
  });

  it("refuses more than the principal has", () => {
    expect(() => scopeOfOwnLogin(ada, ["docs:*"])).toThrow(tooWide("what ada may start work with"));
  });
});

describe("a login for a public client", () => {
  it("asks the user for no power that the client did not name, and for no more than they hold", () => {
    expect(scopeForConsent(ada, undefined)).toEqual({ scope: ada.scope, powers: [] });
    expect(() => scopeForConsent(ada, ["*"])).toThrow(tooWide("what ada holds"));
  });

  it("loses what the user has lost since they consented", () => {
    expect(scopeUnderGrant(ada, ["docs:*", "pay", APPROVE], undefined)).toEqual({
      scope: ["docs:read"],
      powers: [APPROVE],
    });
  });

  it("never gets more than was granted and is held, and is never trimmed", () => {
    const scopes = fc.subarray(["code:*", "code:test", "docs:*", "docs:read", "pay", ADMIN, APPROVE]);
    const isPower = (scope) => scope === ADMIN || scope === APPROVE;
    const property = fc.property(scopes, scopes, (granted, requested) => {
      const scope = requested.filter((one) => !isPower(one));
      const fits = excess(granted, requested).length + excess(ada.scope, scope).length === 0;
      const redeem = () => scopeUnderGrant(ada, granted, requested);
      if (fits) expect(redeem()).toEqual({ scope, powers: requested.filter(isPower) });
      else expect(redeem).toThrow(tooWide("what ada granted"));
    });
    fc.assert(property, { seed: 15, numRuns: 300 });
  });
});

describe("a login for a provider's access token", () => {
  it("has the user's scope, and only the powers that the provider granted", () => {
    expect(scopeByProvider(ada, ["openid", APPROVE], undefined)).toEqual({ scope: ada.scope, powers: [APPROVE] });
    expect(() => scopeByProvider(ada, [APPROVE], [ADMIN])).toThrow(tooWide("the scope of the provider's token"));
    expect(() => scopeByProvider(ada, ["pay"], ["pay"])).toThrow(tooWide("what ada may start work with"));
  });
});
