import { expect, test } from "vitest";
import type { AgentCard } from "../../../a2a/card/model.ts";
import type { AnyAuth } from "../../platform/config/principals.ts";
import { declaredKeyOf, missingCredentials } from "./card-security.ts";

const securitySchemes = {
  hubs: { apiKeySecurityScheme: { name: "Legate-Token", location: "header" } },
  spare: { apiKeySecurityScheme: { name: "X-Spare", location: "header" } },
  key: { apiKeySecurityScheme: { name: "X-Key", location: "header" } },
  basic: { httpAuthSecurityScheme: { scheme: "Basic" } },
  oidc: { openIdConnectSecurityScheme: { openIdConnectUrl: "https://id.example" } },
  mtls: { mtlsSecurityScheme: {} },
};
const requiring = (alternatives: string[][]): AgentCard =>
  ({
    capabilities: {},
    securitySchemes,
    securityRequirements: alternatives.map((names) => ({
      schemes: Object.fromEntries(names.map((name) => [name, { list: [] }])),
    })),
  }) as unknown as AgentCard;

test.each<[string[][], AnyAuth, string | undefined]>([
  [[], {}, undefined],
  [[["hubs"]], {}, undefined],
  [[["key"], []], {}, undefined],
  [[["hubs", "key"]], {}, "an API key"],
  [[["key"]], { bearer: "t" }, "an API key"],
  [[["key"]], { headers: { "x-key": "k" } }, undefined],
  [[["key", "oidc"]], { apiKey: { value: "k" } }, "an OAuth token"],
  [[["basic"], ["oidc"]], {}, "a user name and password, or an OAuth token"],
  [[["basic"], ["oidc"]], { bearer: "t" }, undefined],
  [[["mtls"]], { tls: { ca: "c" } }, "a client certificate"],
])("a card that requires %j, with %j, lacks %s", (alternatives, auth, lack) => {
  expect(missingCredentials(requiring(alternatives), { auth })).toBe(
    lack && `its card requires ${lack}, which the hub has not been given`,
  );
});

test("the agent's key goes where a required scheme says, and never in the place of the hub's token", () => {
  expect(declaredKeyOf(requiring([["hubs", "key"]]))?.name).toBe("X-Key");
  expect(declaredKeyOf(requiring([]))?.name).toBe("X-Spare");
});
