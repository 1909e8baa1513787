import { expect, test } from "vitest";
import { ADMIN, APPROVE, AUDIT, POWERS } from "../../../authority/powers.ts";
import { authorize, readableFrom } from "./authorize.ts";

/** Each refusal, beside a case that differs only in what is checked. tests/access holds the endpoints to these rules. */

const person = (id, groups = [], more = {}) => ({ kind: "user", id, groups, scope: ["s:*"], ...more });
const agent = (id, more = {}) => ({ kind: "agent", id, scope: ["s:*"], ownScope: ["s:*"], ...more });

const login = (principal, { scope = ["s:*"], powers = POWERS, credential, session } = {}) => ({
  principal,
  authority: { principal: principal.id, scope, credential },
  claims: { kind: "login", sub: principal.id, powers },
  session,
});
const held = (principal, delegation, scope = ["s:pay"]) => ({
  principal,
  authority: { principal: principal.id, scope, delegation },
  claims: { kind: "held", sub: "user" },
  place: { room: "room", delegation, chain: ["user", principal.id] },
});

const [user, other, lead, admin] = [
  person("user"),
  person("other"),
  person("lead", ["leads"]),
  person("root", ["admin"]),
];
const [a, b, api] = [agent("a"), agent("b", { connect: true }), { kind: "resource", id: "api", connect: true }];
const narrowed = login(user, { scope: ["s:read"] });
const reader = { ...user, groups: ["audit"] };
const without = (principal, power) => login(principal, { powers: POWERS.filter((one) => one !== power) });

/** The user gave `first` to a, and a gave `second` to b. */
const delegation = {
  id: "second",
  seq: 5,
  ancestors: ["first"],
  from: "a",
  to: "b",
  chain: ["user", "a", "b"],
  scope: ["s:pay"],
  status: "active",
};
const task = { owner: "user/a", delegation };
const question = { delegation, to: "a", personal: false };
const gate = { delegation, groups: ["leads"] };
const ownAction = { delegation, groups: [], ownAction: ["s:pay"] };
const stepUp = { delegation, groups: [], stepUp: ["s:pay"] };
const account = { delegation, groups: [], account: true };
const room = { id: "room", member: 3, delegate: 3 };
const outside = { room: { id: "room" }, delegation, seq: 5 };
const ended = { ...outside, delegation: { ...delegation, status: "completed" } };
const guest = { room, id: "guest", openedBy: "opener", member: 3, delegations: [] };
const keys = { holder: "user", noun: "key" };

const [above, beside, narrow] = [held(a, "first"), held(a, "sibling"), held(a, "first", ["s:read"])];

test.each([
  ["hub.administer", "forbidden", undefined, login(admin), login(user)],
  ["hub.administer", "insufficient_scope", undefined, login(admin), without(admin, ADMIN)],
  ...[
    login(a),
    narrowed,
    without(user, APPROVE),
    login(user, { session: "cookie" }),
    login(user, { credential: { type: "grant", id: "app" } }),
    login({ ...user, binding: "dpop" }),
    login({ ...user, origin: "provider" }),
  ].map((refused) => ["hub.getSignInLink", "link_refused", { readers: [] }, login(user), refused]),
  ["hub.getSignInLink", "link_refused", { readers: ["audit"] }, without(user, AUDIT), without(reader, AUDIT)],
  ["journal.read", "forbidden", { readers: ["audit"] }, login(reader), login(user)],
  ["journal.read", "insufficient_scope", { readers: ["audit"] }, login(reader), without(reader, AUDIT)],
  ["hub.followRevocations", "forbidden", undefined, login(api), login(user)],
  ["hub.followRevocations", "forbidden", undefined, login(a), above],
  ["hub.reportAccess", "forbidden", undefined, login(api), login(a)],
  ["hub.renewLeases", "forbidden", undefined, login(a), login(api)],
  ["hub.renewLeases", "forbidden", undefined, login(a), above],
  ["hub.connect", "login_required", undefined, login(b), held(b, "second")],
  ["hub.connect", "not_a_connected_agent", undefined, login(api), login(a)],
  ["hub.openRoom", "forbidden", undefined, login(a), above],
  ["hub.openRoom", "forbidden", undefined, login(user), login(api)],
  ["policies.read", "forbidden", undefined, login(user), login(a)],
  ["user.read", "forbidden", { id: "user" }, login(user), login(other)],
  ["credentials.manage", "not_found", keys, login(admin), login(other)],
  ["credentials.manage", "not_found", { ...keys, holder: "a" }, login(a), above],
  ["credentials.manage", "insufficient_scope", keys, login(user), without(user, ADMIN)],
  ["usage.read", "forbidden", { user: "a" }, login(admin), login(a)],
  ["usage.read", "forbidden", { user: "user" }, login(user), held(user, "first")],
  ["usage.read", "forbidden", { user: "user" }, login(user), login(other)],
  ["usage.read", "insufficient_scope", { user: "user" }, login(user), narrowed],
  ["usage.read", "insufficient_scope", { user: undefined }, login(admin), without(admin, ADMIN)],
  ["accounts.read", "forbidden", undefined, login(user), login(a)],
  ["accounts.manage", "forbidden", undefined, login(user), login(a)],
  ["accounts.manage", "insufficient_scope", undefined, login(user), narrowed],
  ["accounts.manage", "insufficient_scope", undefined, login(user), without(user, APPROVE)],
  ["token.introspect", "forbidden", { concerns: ["user"] }, login(user), login(other)],
  ["token.revoke", "forbidden", { holder: "user" }, login(user), login(other)],
  ["token.revoke", "forbidden", { delegation }, login(b), login(other)],
  ["room.label", "forbidden", room, login(user), login(a)],
  ["room.addParticipant", "forbidden", room, login(user), login(a)],
  ["room.addParticipant", "insufficient_scope", room, login(user), without(user, ADMIN)],
  ["participant.remove", "insufficient_scope", guest, login(user), without(user, ADMIN)],
  ["participant.remove", "forbidden", { ...guest, id: "opener" }, login(admin), login(user)],
  ["participant.remove", "forbidden", { ...guest, member: 2 }, login(person("opener")), login(user)],
  ["participant.remove", "forbidden", { ...guest, delegations: [delegation] }, login(user), login(other)],
  ...["room.read", "room.post", "room.label", "room.addParticipant"].map((action) => [
    action,
    "not_found",
    outside.room,
    login(admin),
    login(other),
  ]),
  ["delegation.read", "not_found", { ...outside, room, seq: 2 }, login(admin), login(other)],
  ["delegation.read", "not_found", outside, above, beside],
  ["delegation.read", "not_found", ended, login(a), login(user)],
  ["approval.read", "not_found", { ...outside, withheld: true }, login(a), login(b)],
  ["question.read", "not_found", outside, login(b), login(other)],
  ["delegation.revoke", "forbidden", delegation, login(user), login(b)],
  ["delegation.revoke", "forbidden", delegation, above, beside],
  ["delegation.revoke", "scope_too_wide", delegation, above, narrow],
  ["delegation.revoke", "insufficient_scope", delegation, login(admin), without(admin, ADMIN)],
  ["delegation.close", "forbidden", delegation, above, beside],
  ["delegation.close", "forbidden", delegation, login(b), login(user)],
  ["delegation.close", "forbidden", delegation, held(b, "second"), held(b, "sibling")],
  ["delegation.act", "forbidden", delegation, login(b), above],
  ["delegation.act", "forbidden", delegation, held(b, "second"), held(b, "sibling")],
  ["delegation.resume", "forbidden", delegation, login(b), login(a)],
  ["delegation.resume", "forbidden", delegation, login(b), held(b, "second")],
  ["task.read", "not_found", task, beside, narrow],
  ["task.read", "not_found", task, above, login(a)],
  ["task.change", "forbidden", task, above, beside],
  ["task.change", "not_found", task, above, login(a)],
  ["task.send", "forbidden", task, narrow, beside],
  ["task.send", "not_found", task, above, login(a)],
  ["question.answer", "not_asked", question, login(user), login(b)],
  ["question.answer", "not_asked", { ...question, to: "other", personal: true }, login(other), login(user)],
  ["question.answer", "forbidden", question, above, beside],
  ["question.answer", "scope_too_wide", question, login(user), narrowed],
  ["question.pass", "not_asked", question, above, login(user)],
  ["question.pass", "forbidden", question, above, beside],
  ["approval.decide", "not_a_person", gate, login(lead), login(agent("c", { groups: ["leads"] }))],
  ["approval.decide", "own_chain", gate, login(lead), login(person("user", ["leads"]))],
  ["approval.decide", "not_an_approver", gate, login(lead), login(admin)],
  ["approval.decide", "insufficient_scope", gate, login(lead), without(lead, APPROVE)],
  ["approval.decide", "not_an_approver", ownAction, login(user), login(admin)],
  ["approval.decide", "scope_too_wide", ownAction, login(user), narrowed],
  ["approval.decide", "insufficient_scope", ownAction, login(user), without(user, APPROVE)],
  ["approval.decide", "not_an_approver", stepUp, login(user), login(admin)],
  ["approval.decide", "scope_too_wide", stepUp, login(user), narrowed],
  ["approval.decide", "insufficient_scope", stepUp, login(user), without(user, APPROVE)],
  ["approval.decide", "not_an_approver", account, login(user), login(admin)],
  ["approval.decide", "insufficient_scope", account, login(user), without(user, APPROVE)],
])("%s is refused with %s (case %#)", (action, rule, object, allowed, refused) => {
  expect(authorize(allowed, action, object)).toBeUndefined();
  expect(authorize(refused, action, object)?.rule).toBe(rule);
});

test("a held token reads its own room alone, while it is a delegate there, and no further back than its person", () => {
  expect(readableFrom(above, room)).toBe(3);
  expect(readableFrom(above, { ...room, horizon: 7 })).toBe(7);
  expect(readableFrom(above, { ...room, id: "another" })).toBeUndefined();
  expect(readableFrom(above, { ...room, delegate: undefined })).toBeUndefined();
});
