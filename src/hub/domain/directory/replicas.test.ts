import { expect, test } from "vitest";
import { Replicas } from "./replicas.ts";

test("a reply is not collected from a socket that was opened with old credentials", () => {
  const replicas = new Replicas();
  const replica = { agent: "agent", id: "one", epoch: 1, tunnel: { isLeaving: true, kept: new Set(["key"]) } };
  replicas.add(replica);
  expect([1, 2].map((epoch) => replicas.keeperOf({ id: "agent", epoch }, "one", "key"))).toEqual([replica, undefined]);
});

test("a connector that keeps no replies is not told to release one as it leaves", () => {
  const replicas = new Replicas();
  for (const keeper of [undefined, "k"])
    replicas.add({ agent: "agent", id: "one", keeper, tunnel: { isLeaving: true } });
  expect(replicas.leavingKeepers().map(({ keeper }) => keeper)).toEqual(["k"]);
});
