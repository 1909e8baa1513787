import { governed, policyFolder } from "../support/policies.ts";
import { freePort } from "../support/ports.ts";
import { mockApi, toolHub } from "../tools/support.ts";

/** A hub with one HTTP API whose operations charge. Users and agents take the given `budgets`, by id. */
export async function shop({ budgets = {}, policy = "", ...settings } = {}) {
  const api = await mockApi();
  const operations = {
    refund: { route: "POST /refund", charge: { usd: "{amount}" } },
    order: { route: "POST /order", charge: { usd: "{total.value}", credits: 0.1 } },
    read: { route: "GET /read" },
  };
  const resources = [
    { id: "billing", protocol: "http", url: api.url, scope: ["*"], operations },
    { id: "down", protocol: "http", url: `http://127.0.0.1:${await freePort()}`, scope: ["*"], operations },
  ];
  const principal = (id, more?) => ({ id, scope: ["*"], budgets: budgets[id], ...more });
  const policies = policyFolder(policy);
  const started = await toolHub(resources, {
    policies,
    users: [principal("user"), principal("other"), principal("lead", { groups: ["admin", "finance"] })],
    agents: ["orchestrator", "specialist", "payer"].map((id) => principal(id, { delegatesTo: ["*"] })),
    ...settings,
  });

  const hub = governed(started, policies);

  /** Hands work on from a token. A refusal is given as it came. */
  async function hand(token, to, budget?, fields = {}) {
    const { body } = await hub.delegate(token, to, { budget: budget && JSON.stringify(budget), ...fields });
    if (!body.access_token) return body;
    const held = (await hub.exchange(body.access_token, { client: to })).body.access_token;
    return {
      id: body.delegation_id,
      room: body.room,
      token: held,
      hand: (next, given?, more?) => hand(held, next, given, more),
      view: async () => (await hub.apiAs("lead", "GET", `delegations/${body.delegation_id}`)).body,
      /** `input` may be JSON text, to keep its digits. */
      async call(path, input?) {
        const response = await fetch(`${hub.url}/resources/${path.includes("/") ? path : `billing/${path}`}`, {
          method: input ? "POST" : "GET",
          headers: { authorization: `Bearer ${held}`, ...(input && { "content-type": "application/json" }) },
          body: typeof input === "string" ? input : JSON.stringify(input),
        });
        return { ...(await response.json()), status: response.status };
      },
    };
  }
  return Object.assign(hub, {
    billing: api,
    start: async (budget?, to = "orchestrator", user = "user", fields?) =>
      hand(await hub.login(user), to, budget, fields),
  });
}
