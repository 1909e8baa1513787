import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { tempFolder } from "./databases.ts";
import { eventually } from "./eventually.ts";

export const example = (name) =>
  readFileSync(new URL(`../../examples/policies/${name}.cedar`, import.meta.url), "utf8");

/** A policy on handoffs to one agent. */
export const onAgent = (id, annotations = "", condition = "") =>
  `${annotations} forbid (principal, action == Action::"delegate", resource == Agent::"${id}") ${condition};\n`;

export function policyFolder(text = "") {
  const folder = tempFolder();
  writeFileSync(join(folder, "rules.cedar"), text);
  return folder;
}

/** Adds to a test hub, whose `policies` is `folder`, what the tests of policy and approvals do with it. */
export function governed(hub, folder) {
  const as = async (id, ...request) => hub.api(await hub.login(id), ...request);
  return Object.assign(hub, {
    apiAs: as,
    reload(text) {
      writeFileSync(join(folder, "rules.cedar"), text);
      return as("lead", "POST", "policies/reload");
    },
    use: async (text) => expect(await hub.reload(text)).toMatchObject({ status: 200 }),
    decide: (approval, by, decision = "approve", comment?) =>
      as(by, "POST", `approvals/${approval}/decision`, { decision, comment }),
    approval: async (id, by = "lead") => (await as(by, "GET", `approvals/${id}`)).body,
    /** The pending approval whose chain's first request, or whose own, holds this text. */
    async pending(text) {
      const find = async () =>
        (await as("lead", "GET", "approvals?status=pending")).body.items.find((item) =>
          JSON.stringify(item).includes(text),
        );
      await eventually(async () => expect(await find()).toBeDefined());
      return find();
    },
    /** Hands work down a chain, and gives the last reply, or the first refusal, with the last delegate's held token. */
    async walk([root, ...agents], last = {}, first = {}, every = {}) {
      let [held, reply] = [await hub.login(root), undefined];
      for (const [index, id] of agents.entries()) {
        reply = await hub.delegate(held, id, {
          ...every,
          ...(index === 0 && first),
          ...(index === agents.length - 1 && last),
        });
        if (reply.status !== 200) return reply.body;
        held = (await hub.exchange(reply.body.access_token, { client: id })).body.access_token;
      }
      return { ...reply.body, held };
    },
  });
}
