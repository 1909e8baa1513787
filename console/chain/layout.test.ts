import fc from "fast-check";
import { expect, test } from "vitest";
import { layOut, NODE } from "./layout.ts";
import { treeOf } from "./tree.ts";

const entry = (type, delegation, chain, data = {}, target = null) => ({
  type,
  delegation,
  chain,
  data,
  target,
  at: "2030-01-01T00:00:00Z",
});
const opened = (id, parent, chain, status = "active") =>
  entry("delegation.opened", id, chain, { parent, status, scope: ["s"] });
const shown = (entries) => layOut(treeOf(entries)).map(({ name, text }) => `${name}: ${text}`);

test("follows a hop from its gate to its end", () => {
  const under = (type, data) => entry(type, "1", ["u", "a"], data);
  const story = [
    [opened("1", null, ["u", "a"], "pending"), "pending"],
    [under("approval.requested", { approval: "x" }), "needs approval"],
    [under("approval.settled", { approval: "x", status: "approved" }), "approved"],
    [under("task.started", {}), "working"],
    [under("question.asked", { question: "q" }), "needs an answer"],
    [under("question.answered", { question: "q" }), "working"],
    [under("delegation.ended", { status: "revoked" }), "revoked"],
    // What the agent says afterwards does not hide the revocation.
    [under("task.ended", { state: "completed" }), "revoked"],
  ];
  for (const [step, [, text]] of story.entries())
    expect(shown(story.slice(0, step + 1).map(([one]) => one))[1]).toBe(`a: ${text}`);
});

test("shows a hop as at work only once its message is sent, and an unknown outcome as that", () => {
  const under = (type, data) => entry(type, "1", ["u", "a"], data);
  const approved = [
    opened("1", null, ["u", "a"], "pending"),
    under("task.requested", {}),
    under("approval.settled", { approval: "x", status: "approved" }),
  ];
  const closed = under("delegation.ended", { status: "closed" });
  const after = (...entries) => shown([...approved, ...entries])[1];
  expect(after()).toBe("a: approved");
  expect(after(under("task.not_sent", { state: "canceled" }), closed)).toBe("a: canceled");
  expect(after(under("task.started", {}), under("task.not_sent", {}))).toBe("a: working");
  expect(after(under("task.ended", { state: "failed", outcome: "unknown" }), closed)).toBe("a: unknown");
});

test("counts accesses and refusals apart, below their hop", () => {
  const at = (type, count) => entry(type, "1", ["u", "a"], { count, scope: ["s"] }, "r");
  const entries = [
    opened("1", null, ["u", "a"]),
    at("token.issued"),
    at("resource.accessed", 2),
    at("token.issued"),
    entry(
      "resource.accessed",
      "1",
      ["u", "a"],
      {
        count: 3,
        accesses: [
          { count: 1, scope: ["t"] },
          { count: 2, scope: ["u"] },
        ],
      },
      "r",
    ),
    at("resource.refused", 1),
  ];
  expect(shown(entries).slice(2)).toEqual(["r: accessed ×5", "r: refused"]);
});

test("every hop is drawn below its delegator and over no other, from wherever a reader joined", () => {
  fc.assert(
    fc.property(fc.array(fc.nat(), { minLength: 1, maxLength: 60 }), fc.nat(), (choices, joined) => {
      const entries = [];
      for (const [index, choice] of choices.entries()) {
        const parent = entries[(choice % (index + 1)) - 1];
        entries.push(opened(`d${index}`, parent?.delegation ?? null, [...(parent?.chain ?? ["u"]), `a${index}`]));
      }
      const seen = entries.slice(joined % entries.length);
      const placed = layOut(treeOf(seen));
      for (const { delegation, chain } of seen) {
        const figure = placed.find(({ id }) => id === delegation);
        const above = placed.find(({ id }) => id === figure.from);
        expect([above.name, above.y < figure.y]).toEqual([chain.at(-2), true]);
        expect(placed.filter(({ x, y }) => y === figure.y && Math.abs(x - figure.x) < NODE.width)).toEqual([figure]);
      }
    }),
  );
});

test("a partner's members stand above the first hop here, but not above a hop whose parent is unseen", () => {
  const chain = ["u~acme", "o~acme", "a"];
  expect(shown([opened("1", null, chain)])).toEqual(["u~acme: started the work", "o~acme: handed it on", "a: active"]);
  expect(shown([opened("2", "1", [...chain, "b"])])).toEqual(["a: for u~acme", "b: active"]);
});
