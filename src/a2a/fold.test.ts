import fc from "fast-check";
import { expect, test } from "vitest";
import { Fold } from "./fold.ts";

const first = { id: "t", status: { state: "TASK_STATE_WORKING" } };
const chunk = fc.record({ id: fc.constantFrom("a", "b"), text: fc.string(), append: fc.boolean() });
const update = ({ id, text, append }) => ({
  artifactUpdate: { artifact: { artifactId: id, parts: [{ text }] }, append },
});
const status = (state, messageId) => ({ statusUpdate: { status: { state, message: { messageId, parts: [] } } } });

test("chunks append or replace, and a snapshot at any point folds to the same task", () => {
  fc.assert(
    fc.property(fc.array(chunk), fc.array(chunk), (early, late) => {
      const whole = new Fold(first);
      for (const one of early) whole.apply(update(one));
      const snapshot = whole.view();
      const [copy, resumed] = [structuredClone(snapshot), new Fold(snapshot)];
      for (const one of late) for (const fold of [whole, resumed]) fold.apply(update(one));
      const model = new Map();
      for (const { id, text, append } of [...early, ...late])
        model.set(id, [...((append && model.get(id)) || []), { text }]);
      expect(whole.view().artifacts ?? []).toEqual([...model].map(([artifactId, parts]) => ({ artifactId, parts })));
      expect(resumed.view()).toEqual(whole.view());
      expect(snapshot).toEqual(copy);
    }),
  );
});

test("history holds each message once, a view has the latest, and a terminal task never changes", () => {
  const fold = new Fold(first);
  for (const id of ["1", "2", "2"]) fold.apply(status("TASK_STATE_WORKING", id));
  fold.apply(status("TASK_STATE_FAILED", "3"));
  fold.apply(status("TASK_STATE_COMPLETED", "4"));
  const ids = (historyLength?) => fold.view({ historyLength }).history?.map(({ messageId }) => messageId);
  expect([ids(), ids(2), ids(0)]).toEqual([["1", "2", "3"], ["2", "3"], undefined]);
  expect(fold.status.state).toBe("TASK_STATE_FAILED");
});

test.each([
  ["ROLE_USER", ["one", "two", "three"]],
  ["ROLE_AGENT", ["three"]],
])("messages of %s under one id leave %j in the history, however often they are told", (role, kept) => {
  const history = ["one", "two", "two", "three"].map((text) => ({ messageId: "m", role, parts: [{ text }] }));
  const task = { id: "t", contextId: "c", status: { state: "TASK_STATE_WORKING" } };
  const fold = new Fold(task);
  for (const message of history) fold.apply({ message });
  fold.apply({ task: { ...task, history: structuredClone(history) } });
  expect(fold.view().history.map(({ parts }) => parts[0].text)).toEqual(kept);
});
