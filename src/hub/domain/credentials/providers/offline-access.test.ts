import { expect, test } from "vitest";
import { offlineAccessAt } from "./offline-access.ts";

const lists = { scopes_supported: ["openid", "offline_access"] };
const listsNot = { scopes_supported: ["openid", "email", "profile"] };

test.each([
  ["https://accounts.google.com", listsNot, "access_type", true],
  ["https://login.microsoftonline.com/a-tenant/v2.0", lists, "scope", true],
  ["https://cloud.example/a-tenant/v2.0", { ...lists, cloud_instance_name: "cloud.example" }, "scope", true],
  ["https://cognito-idp.eu-west-1.amazonaws.com/eu-west-1_pool", listsNot, undefined, true],
  ["https://git.example", { ...listsNot, claims_supported: ["sub", "groups_direct"] }, undefined, true],
  ["https://sso.example", lists, "scope", false],
  ["https://sso.example", {}, "access_type", false],
  ["https://accounts.google.com.example", listsNot, "access_type", false],
])("%s with %o is asked by %s", (issuer, metadata, askBy, outlastsSessions) => {
  const server = { issuer, ...metadata };
  expect(offlineAccessAt(server, "auto")).toEqual({ askBy, outlastsSessions });
  // A provider that is known to refuse the scope is never sent it.
  expect(offlineAccessAt(server, "always")).toEqual({
    askBy: outlastsSessions ? askBy : "scope",
    outlastsSessions: true,
  });
  expect(offlineAccessAt(server, "never").askBy).toBeUndefined();
});
