import { expect, test } from "vitest";
import { campaign } from "../../fuzz/campaign.ts";
import { TARGETS } from "../../fuzz/targets/index.ts";
import { parseJson } from "../../src/net/json.ts";
import { tempFolder } from "../support/databases.ts";

const PLAN = { seed: 1, runs: 100, slowMs: Number.POSITIVE_INFINITY };

test.each(Object.keys(TARGETS))("a short run of the fuzzer finds nothing in %s", async (name) => {
  const { runs, findings } = await campaign(await TARGETS[name](tempFolder()), PLAN);
  expect([runs, findings.map(({ cause }) => cause)]).toEqual([100, []]);
});

const naiveMerge = (into, from) => {
  for (const [key, value] of Object.entries(from ?? {}))
    if (key === "__proto__" && value?.polluted) into[key].polluted = value.polluted;
};

test.each([
  ["a slip", (value) => value.name.trim(), /^TypeError/],
  ["pollution", (value) => naiveMerge({}, value), /a shared prototype was changed/],
])("the fuzzer finds %s that is planted", async (_, parse, cause) => {
  function check(input) {
    const parsed = parseJson(input.toString());
    if ("value" in parsed) parse(parsed.value);
    return "value" in parsed;
  }
  const { findings } = await campaign(
    { samples: [{ name: "a", more: { polluted: 1 } }], check },
    { ...PLAN, runs: 3_000 },
  ).finally(() => Reflect.deleteProperty(Object.prototype, "polluted"));
  expect(findings.map((finding) => finding.cause)).toContainEqual(expect.stringMatching(cause));
});
