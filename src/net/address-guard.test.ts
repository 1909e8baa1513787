import { expect, test, vi } from "vitest";
import { addressFault, guardedConnector, urlFault } from "./address-guard.ts";

const none = { allow: [] };

test.each([
  ...["127.0.0.1", "10.0.0.1", "172.16.0.1", "192.168.1.1", "169.254.169.254", "100.64.0.1", "0.0.0.0", "224.0.0.1"],
  ...["::1", "::", "fe80::1", "fd00::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::", "::a00:1"],
])("%s is not public", (address) => expect(addressFault(none, "host", address)).toContain("not a public address"));

test.each(["93.184.216.34", "2606:2800:220:1::1"])("%s is public, unless only the list counts", (address) => {
  expect(addressFault(none, "host", address)).toBeUndefined();
  expect(addressFault({ ...none, allowOnly: true }, "host", address)).toContain("not on the outbound allow list");
});

test.each(["Hooks.Internal.", "10.1.2.3", "10.1.0.0/16"])("%s on the allow list admits that and no more", (entry) => {
  expect(addressFault({ allow: [entry], allowOnly: true }, "hooks.internal", "::ffff:10.1.2.3")).toBeUndefined();
  expect(addressFault({ allow: [entry] }, "other.internal", "10.2.2.3")).toBeDefined();
});

test.each([
  "http://2130706433/",
  "http://0x7f.1/",
  "http://[::ffff:7f00:1]/",
  "http://LOCALHOST./",
  "http://a:b@host.test/",
])("%s is refused without a look-up", (url) => expect(urlFault(none, url)).toBeDefined());

/** Connects once for each answer of the resolver. The dialer only takes notes, and always fails. */
async function dialed(...answers) {
  const [calls, errors] = [[], []];
  const dial = ({ hostname, servername }, done) => done(new Error(`down ${calls.push([hostname, servername])}`), null);
  const connect = guardedConnector(none, async () => answers[errors.length], dial);
  for (const _ of answers) errors.push((await new Promise((done) => connect({ hostname: "hook.test" }, done))).message);
  return { calls, errors };
}

test("only the addresses that passed are dialed, each in turn", async () => {
  expect((await dialed(["10.0.0.1", "93.184.216.34", "::1", "93.184.216.35"])).calls).toEqual([
    ["93.184.216.34", "hook.test"],
    ["93.184.216.35", "hook.test"],
  ]);
});

test("a name that turns private is refused at the next connection", async () => {
  const { calls, errors } = await dialed(["93.184.216.34"], ["10.0.0.1"], []);
  expect(calls).toHaveLength(1);
  expect(errors).toEqual(["down 1", expect.stringContaining("not a public address"), "hook.test has no address"]);
});

test.each([
  { allow: [], lookUps: 0, outcome: "hook.test is not on the outbound allow list" },
  { allow: ["other.test"], lookUps: 0, outcome: "hook.test is not on the outbound allow list" },
  { allow: ["other.test", "Hook.Test."], lookUps: 1, outcome: "dialed" },
  { allow: ["10.1.2.3"], lookUps: 1, outcome: "dialed" },
  { allow: ["10.1.0.0/16"], lookUps: 1, outcome: "dialed" },
  { allow: ["[::1]"], lookUps: 1, outcome: "hook.test is not on the outbound allow list" },
])("when only $allow counts, a name is looked up $lookUps times", async ({ allow, lookUps, outcome }) => {
  const resolve = vi.fn(async () => ["10.1.2.3"]);
  const connect = guardedConnector({ allow, allowOnly: true }, resolve, (_, done) => done(new Error("dialed"), null));
  expect((await new Promise((done) => connect({ hostname: "hook.test" }, done))).message).toBe(outcome);
  expect(resolve).toHaveBeenCalledTimes(lookUps);
});
