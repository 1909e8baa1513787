import { randomBytes, randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { loadConfig } from "legate/hub";
import { Webhook } from "standardwebhooks";
import { beforeAll, describe, expect, test } from "vitest";
import { deliver } from "../../src/hub/domain/approvals/channels/index.ts";
import { slackMessage } from "../../src/hub/domain/approvals/channels/slack.ts";
import { asLine } from "../../src/hub/domain/approvals/notice.ts";
import { configOf } from "../../src/hub/platform/config/schema.ts";
import { openStore, query } from "../../src/hub/platform/store/index.ts";
import { hubOver } from "../gateway/caller.ts";
import { PASSWORD } from "../identity/sign-in-parties.ts";
import { inChromium, launchChromium } from "../support/browser.ts";
import { legate, signedIn } from "../support/cli.ts";
import { watchedPage } from "../support/console.ts";
import { onEachDatabase, tempFolder } from "../support/databases.ts";
import { closeAfter } from "../support/hub.ts";
import { mockAgent, state } from "../support/mock-agent.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";
import { freePort } from "../support/ports.ts";
import { asSlackShows, httpReceiver, SMTP_PASSWORD, slackPayload, smtpServer } from "./receivers.ts";

const [http, smtp, mock] = [await httpReceiver(), await smtpServer(), await mockAgent()];
const SECRET = `whsec_${randomBytes(32).toString("base64")}`;
const GATE = onAgent("gated", '@id("gate") @approval("security")');
const MARKUP = "<!channel> <@U1> <https://other.example|Open> *now* <b>é</b>\r\nBcc: more@other.example\r\n.\r\n\u202e";
const [scope, slowly] = [["security-scan:*"], { timeout: 15_000 }];
const mailOf = (id) => `${id}@acme.example`;
const users = [
  { id: "user", name: "Dev <!here>", scope, groups: ["dev"] },
  { id: "other", scope, groups: ["security"] },
  { id: "approver", groups: ["security"], password: PASSWORD },
  { id: "retired", groups: ["security"], disabled: true },
  { id: "lawyer", groups: ["legal"] },
  { id: "lead", groups: ["admin"] },
].map((user) => ({ ...user, email: mailOf(user.id) }));
const slack = (id, groups, more = {}) => ({ id, groups, slack: `${http.url}/slack/${id}`, ...more });
const hook = (id, groups, more = {}) => ({ id, groups, webhook: `${http.url}/${id}`, ...more });

async function hubWith(notify, settings = {}) {
  const policies = policyFolder(GATE);
  const agents = { middle: mock, below: mock, gated: mock };
  const hub = governed(await hubOver(agents, { policies, users, approvals: { notify }, ...settings }), policies);
  const store = closeAfter(await openStore(hub.database));
  const owed = (id) => store.all(query.selectFrom("outbox").selectAll().where("subject", "=", id));
  return Object.assign(hub, {
    owed,
    makeDue: () => store.write((batch) => batch.all(query.updateTable("outbox").set({ due_at: 0 }))),
    expire: (id) =>
      store.write((batch) => batch.all(query.updateTable("approvals").set({ deadline: 1 }).where("id", "=", id))),
    /** Waits until all that will be sent about it has been. */
    told: (id) => expect.poll(() => owed(id), slowly).toEqual([]),
    gate: async (user = "user", intent = `Ship ${randomUUID()}`) =>
      (await hub.walk([user, "gated"], { intent })).approval_id,
    async ask(path, body, chain = ["user", "middle"]) {
      const { held, delegation_id } = await hub.walk(chain, { scope: "security-scan:1" });
      const asked = await hub.api(held, "POST", `delegations/${delegation_id}/${path}`, body);
      expect(asked.status).toBe(201);
      return asked.body.id;
    },
    failures: async (id) =>
      (await hub.entries()).filter(({ type, data }) => type === "notification.failed" && data.about === id),
  });
}

const reached = (id) =>
  [
    ...http.posts.filter(({ body }) => body.includes(id)).map(({ path }) => path),
    ...smtp.about(id).map(({ to }) => to),
  ].sort();

onEachDatabase("notifications", (engine) => {
  let hub;
  beforeAll(async () => {
    const often = { perMinute: 1_000, content: true };
    hub = await hubWith(
      [
        slack("security", ["security"], often),
        hook("tickets", ["security", "legal"], { secret: SECRET }),
        hook("dev", ["dev"], often),
        { id: "mail", email: smtp.settings, ...often },
        { id: "list", groups: ["legal"], email: { ...smtp.settings, to: mailOf("list") } },
      ],
      { engine },
    );
  });
  const SECURITY = ["/slack/security", "/tickets", mailOf("approver")];

  test("an approval reaches its group's destinations and those who can decide it, as plain text", async () => {
    const id = await hub.gate("user", MARKUP);
    await hub.told(id);
    expect(reached(id)).toEqual([...SECURITY, mailOf("other")]);
    const link = `${hub.url}/inbox/approvals/${id}`;

    const [{ json, status }] = http.at("/slack/security", id);
    const { active, shown } = asSlackShows(json);
    expect([status, active]).toEqual([200, [`<${link}|Open in Legate>`]]);
    expect(shown).toMatch(/^user wants to hand work to gated\nFor: user \(Dev <!here>\)\n.*1 of security.*<!channel>/s);

    const [mail] = smtp.about(id);
    expect(mail).toMatchObject({ secure: true, subject: "user wants to hand work to gated", html: false });
    expect([mail.headers.has("bcc"), mail.headers.get("auto-submitted")]).toEqual([false, "auto-generated"]);
    expect(mail.text).toContain("<b>é</b> Bcc: more@other.example . ‹U+202E›");
    expect(mail.text.match(/https?:\/\/\S+/g)).toEqual([link]);

    const [{ body, headers }] = http.at("/tickets", id);
    const event = new Webhook(SECRET).verify(body, headers);
    expect(event).toMatchObject({ type: "approval.requested", id, link, url: `${hub.url}/api/v1/approvals/${id}` });
    expect(body).not.toContain("channel");
    expect(() => new Webhook(SECRET).verify(body.replace("gated", "other"), headers)).toThrow();
  });

  test("a requester is not asked, and a gate that is added later tells only those who are new", async () => {
    const id = await hub.gate("other");
    await hub.told(id);
    expect(reached(id)).toEqual(SECURITY);
    await hub.use(GATE + onAgent("gated", '@id("contract") @approval("legal")'));
    await hub.decide(id, "approver");
    await hub.use(GATE);
    await hub.told(id);
    expect(reached(id)).toEqual([...SECURITY, mailOf("lawyer"), mailOf("list")]);
  });

  test.each([
    ["step-up", { scope: ["security-scan:2"], reason: "private" }, "approval", "middle asks for more authority"],
    ["approvals", { action: "private" }, "approval", "middle wants to take an action"],
    ["questions", { text: "private" }, "question", "middle has a question for you"],
  ])(
    "%s for one person: they are mailed, and their group learns only that it waits",
    async (path, body, noun, subject) => {
      const id = await hub.ask(path, body);
      await hub.told(id);
      expect(reached(id)).toEqual(["/dev", mailOf("user")]);
      expect(smtp.about(id)).toMatchObject([{ subject, text: expect.stringContaining("private") }]);
      const link = `${hub.url}/inbox/${noun}s/${id}`;
      expect(http.at("/dev", id)[0].json).toEqual({ type: `${noun}.waiting`, id, user: "user", link });
    },
  );

  test("a channel is not told what one of its members is asked", async () => {
    const id = await hub.ask("questions", { text: "private" }, ["other", "middle"]);
    await hub.told(id);
    expect(asSlackShows(http.at("/slack/security", id)[0].json).shown).toBe(
      `A question waits for other\n<${hub.url}/inbox/questions/${id}|Open in Legate>`,
    );
  });

  test("a question between agents tells nobody until it is passed up to a person", async () => {
    const id = await hub.ask("questions", { text: "Which?" }, ["user", "middle", "below"]);
    await hub.told(id);
    expect(reached(id)).toEqual([]);
    expect((await hub.apiAs("middle", "POST", `questions/${id}/pass`)).status).toBeLessThan(300);
    await hub.told(id);
    expect(reached(id)).toEqual(["/dev", mailOf("user")]);
  });

  test("Retry-After holds a destination's messages, across a restart, and holds up no other", async () => {
    http.answers["/tickets"] = [[429, "rate_limited", { "retry-after": "3000" }]];
    const first = await hub.gate();
    await expect.poll(() => hub.owed(first), slowly).toMatchObject([{ recipient: "tickets", failures: 1 }]);
    const second = await hub.gate();
    const isHeld = async (id) => (await hub.owed(id)).map(({ due_at }) => due_at > Date.now() + 2_900_000);
    for (const id of [first, second]) await expect.poll(() => isHeld(id), slowly).toEqual([true]);
    expect(reached(second)).toEqual(["/slack/security", mailOf("approver"), mailOf("other")]);

    await hub.decide(second, "approver");
    await hub.restart();
    expect(await isHeld(first)).toEqual([true]);
    await hub.makeDue();
    await hub.told(first);
    const [refused, taken] = http.at("/tickets", first);
    expect([taken.status, taken.headers["webhook-id"]]).toEqual([200, refused.headers["webhook-id"]]);
    expect([http.at("/tickets", second), await hub.owed(second), await hub.failures(second)]).toEqual([[], [], []]);
  });
});

describe("destinations that fail", async () => {
  const closed = `http://127.0.0.1:${await freePort()}/secret-path`;
  const hub = await hubWith([
    slack("archived", ["legal"]),
    { id: "down", groups: ["legal"], webhook: closed },
    { id: "gone", groups: ["legal"], email: { ...smtp.settings, to: mailOf("gone") } },
    hook("silent", ["dev"]),
    hook("slow", ["security"], { perMinute: 2 }),
    { id: "mail", groups: ["security", "Legal", "auditors"], email: smtp.settings },
  ]);

  test("a failure for good is on the record and in a metric, without a URL or an address", async () => {
    http.answers["/slack/archived"] = [[410, "channel_is_archived"]];
    const id = await hub.ask("approvals", { action: "sign", group: "legal" });
    const retried = [{ recipient: "down", failing_since: expect.any(Number) }];
    await expect.poll(() => hub.owed(id), slowly).toMatchObject(retried);
    await hub.decide(id, "lawyer");
    const causes = (await hub.failures(id)).map(({ data }) => [data.destination, data.cause]);
    expect(Object.fromEntries(causes)).toEqual({
      archived: "HTTP 410 channel_is_archived",
      gone: "SMTP 550 to RCPT TO",
      down: expect.stringContaining("settled after"),
    });
    const metrics = await (await fetch(`${hub.url}/metrics`)).text();
    expect(metrics).toContain('legate_entries_total{type="notification.failed"} 3');
    expect(metrics).toContain('legate_notifications_total{channel="slack",outcome="refused"} 1');
    expect(JSON.stringify(await hub.entries())).not.toMatch(/secret-path|\/slack\/|acme\.example|smtp-password|Dev </);
  });

  test("a flood waits, and delays nobody else's request, and nor does a receiver that never answers", async () => {
    http.answers["/silent"] = [[0]];
    const hung = await hub.ask("questions", { text: "Which?" });
    await expect.poll(() => http.at("/silent", hung), slowly).toHaveLength(1);
    const flood = await Promise.all([1, 2, 3, 4, 5].map(() => hub.gate()));
    const due = async () =>
      (await Promise.all(flood.map(hub.owed))).flat().map(({ due_at }) => due_at > Date.now() + 10_000);
    await expect.poll(due, slowly).toEqual([true, true, true]);
    const id = await hub.gate("other");
    await hub.told(id);
    expect([http.at("/slow").length, http.at("/slow", id).length]).toEqual([3, 1]);

    const [{ subject: held }] = (await Promise.all(flood.map(hub.owed))).flat();
    await hub.expire(held);
    await expect.poll(() => hub.failures(held), slowly).toMatchObject([{ data: { destination: "slow" } }]);
  });

  test("a question for someone outside the room waits until they can read it", async () => {
    const metadata = { "legate/to": "approver" };
    const message = { messageId: "m", role: "ROLE_AGENT", parts: [{ text: "Which?" }], metadata };
    const job = mock.job((task) => {
      const { id: taskId, contextId } = task.snapshot;
      task.emit({ statusUpdate: { taskId, contextId, status: { state: state("input-required"), message } } });
    });
    const room = (await hub.to("middle").send(job.message())).result.task.metadata["legate/room"];
    const [{ id }] = (await hub.apiAs("user", "GET", `questions?room=${room}`)).body.items;
    const isPutOff = async () => (await hub.owed(id)).some(({ due_at }) => due_at > Date.now());
    await expect.poll(isPutOff, slowly).toBe(true);
    expect(reached(id)).toEqual([]);
    await hub.apiAs("user", "POST", `rooms/${room}/participants`, { id: "approver" });
    await expect.poll(() => smtp.about(id), slowly).toMatchObject([{ to: mailOf("approver") }]);
  });

  test("`legate notify test` reports each answer, and warns of empty groups", async () => {
    await hub.apiAs("lead", "POST", "users", { id: "newcomer", groups: ["security"] });
    const { code, stdout, stderr } = await legate(["notify", "test", "--to", "lawyer"], {
      env: signedIn(hub.as("lead")),
    });
    expect(stdout).toMatch(/archived +slack +yes +HTTP 200 ok\ndown +webhook +no +no reply.*ECONNREFUSED/);
    expect(stdout).toMatch(/mail +email +yes +SMTP 250/);
    expect(stdout).not.toMatch(/127\.0\.0\.1|secret-path/);
    for (const words of ["nobody is in the group auditors", '"Legal" differs from "legal"', "no email: newcomer"])
      expect(stderr).toContain(words);
    expect([code, stderr]).toEqual([1, expect.stringContaining("did not reach down, gone")]);
    expect(smtp.about("testing the destination mail")).toMatchObject([{ to: mailOf("lawyer") }]);

    const tried = async (by, body) => (await hub.apiAs(by, "POST", "notifications/test", body)).body;
    expect(await tried("user", {})).toMatchObject({ status: 403 });
    expect(await tried("lead", { destination: "none" })).toMatchObject({ status: 404 });
    const { items } = await tried("lead", { destination: "mail", user: "newcomer" });
    expect(items).toMatchObject([{ delivered: false, answer: expect.stringContaining("newcomer has no email") }]);
  });

  inChromium("the link in a message", () => {
    test("leads through sign-in to the request, and decides nothing by itself", async () => {
      const id = await hub.gate("other");
      await expect.poll(() => smtp.about(id), slowly).toHaveLength(1);
      const [link] = smtp.about(id)[0].text.match(/http\S+/);
      const page = await watchedPage(await launchChromium(), hub.url);
      await page.goto(link);
      await page.locator("[name=user]").fill("approver");
      await page.locator("[name=password]").fill(PASSWORD);
      await page.keyboard.press("Enter");
      const approve = page.getByRole("button", { name: "Approve", exact: true });
      await approve.waitFor();
      expect([page.url(), (await hub.approval(id)).status]).toEqual([link, "pending"]);
      await approve.click();
      await expect.poll(() => hub.approval(id)).toMatchObject({ status: "approved", votes: [{ by: "approver" }] });
    });
  });
});

describe("SMTP", () => {
  const notice = {
    id: "msg_1",
    title: "Über\r\nBcc: more@other.example",
    lines: [],
    link: "http://127.0.0.1/by-itself",
  };
  const send = (email, closing = new AbortController().signal) =>
    deliver({ closing }, { channel: "email", email }, notice, mailOf("user"));

  test("TLS from the start works, and a subject adds no header", async () => {
    const server = await smtpServer({ secure: true });
    expect(await send({ ...server.settings, tls: "implicit" })).toMatchObject({ delivered: true });
    const [{ to, subject, headers }] = server.about("by-itself");
    expect([to, subject, headers.has("bcc")]).toEqual([mailOf("user"), expect.stringMatching(/^Über/), false]);
  });

  test("no password goes to a server that is not verified, or that offers no TLS", async () => {
    const [unknown, plain] = [await smtpServer(), await smtpServer({ disabledCommands: ["STARTTLS"] })];
    const unverified = await send({ ...unknown.settings, ca: undefined });
    expect(unverified).toEqual({ delivered: false, answer: expect.stringMatching(/self.signed/) });
    expect(await send(plain.settings)).toMatchObject({ delivered: false, answer: expect.stringContaining("STARTTLS") });
    expect([unknown.logins, plain.logins]).toEqual([[], []]);
    expect(await send({ ...plain.settings, tls: "none" })).toMatchObject({ delivered: true });
  });

  test("a wrong password is tried again, and is not repeated in the answer", async () => {
    const outcome = await send({ ...smtp.settings, password: "mistyped" });
    expect(outcome).toEqual({ delivered: false, answer: "SMTP 535 to AUTH PLAIN", permanent: false });
  });

  test.each(["onConnect", "onMailFrom"])("a shutdown cuts a server that is silent at %s", async (step) => {
    const closing = new AbortController();
    const server = await smtpServer({ [step]: () => closing.abort(new Error("shutting down")) });
    expect(await send(server.settings, closing.signal)).toEqual({ delivered: false, answer: "shutting down" });
  });
});

test("whatever people write, Slack takes the message and finds only the hub's link in it", () => {
  const piece = fc.oneof(fc.constantFrom(MARKUP, "&".repeat(700), "😀".repeat(700), "\u200b".repeat(99)), fc.string());
  const line = fc.array(piece, { maxLength: 6 }).map((pieces) => asLine(`Said: ${pieces.join("")}`));
  fc.assert(
    fc.property(line, fc.array(line, { maxLength: 7 }), (title, lines) => {
      const { active, shown } = asSlackShows(slackPayload.parse(slackMessage({ title, lines, link: "https://hub/a" })));
      expect([active, shown]).toEqual([["<https://hub/a|Open in Legate>"], [title, ...lines, active[0]].join("\n")]);
      expect([title, ...lines].join()).not.toMatch(/[\r\n\u202e\u200b\p{Surrogate}]|:\/\//u);
    }),
    { seed: 22 },
  );
});

describe("the config", () => {
  const email = { host: "smtp.example", from: mailOf("hub") };
  test.each([
    [[{ id: "a", groups: ["x"] }], "exactly one of"],
    [[slack("a", ["x"], { email })], "exactly one of"],
    [[slack("a", undefined)], "must name the groups"],
    [[hook("a", [])], "must name the groups"],
    [[{ id: "a", email: { ...email, to: mailOf("list") } }], "must name the groups"],
    [[slack("a", ["x"]), hook("a", ["x"])], "defined twice"],
    [[hook("default", ["x"])], "choose another"],
    [[slack("a", ["x"], { slack: "http://slack.example/x" })], "https://"],
    [[slack("a", ["x"], { secret: SECRET })], "only a webhook"],
    [[hook("a", ["x"], { secret: "short" })], "24 to 64 bytes"],
    [[{ id: "a", email: { ...email, host: "smtp.example:587" } }], "no scheme or port"],
    [[{ id: "a", email: { ...email, user: "hub" } }], "both user and password"],
    [[{ id: "a", email: { ...email, user: "hub", password: SMTP_PASSWORD, tls: "none" } }], "in the clear"],
    [[{ id: "a", email: { ...email, from: "a@b.example\r\nBcc: c@d.example" } }], "one email address"],
  ])("refuses the faulty destinations %#", (notify, why) => {
    expect(() => configOf({ url: "http://127.0.0.1:1", approvals: { notify } })).toThrow(why);
  });

  test.each([{ email: "a@b.example, c@d.example" }, { name: "Two\nlines" }])("refuses a user with %o", (user) => {
    expect(() => configOf({ url: "http://127.0.0.1:1", users: [{ id: "a", ...user }] })).toThrow("must be one");
  });

  test("reads an SMTP server's authority from a file", () => {
    const file = join(tempFolder(), "legate.yaml");
    writeFileSync(`${file}.pem`, smtp.settings.ca);
    const notify = [{ id: "a", email: { ...email, ca: "legate.yaml.pem" } }];
    writeFileSync(file, JSON.stringify({ url: "http://127.0.0.1:1", approvals: { notify } }));
    expect(loadConfig(file).approvals.notify[0].email.ca).toBe(smtp.settings.ca);
  });
});
