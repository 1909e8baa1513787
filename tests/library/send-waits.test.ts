import { spawn } from "node:child_process";
import { once } from "node:events";
import { describe, expect, test } from "vitest";
import { testAgents } from "../support/agents.ts";
import { legate, STARTING, signedIn, startLegate } from "../support/cli.ts";
import { closeAfter } from "../support/hub.ts";
import { onAgent, policyFolder } from "../support/policies.ts";

const gate = onAgent("intern", '@approval("security")', 'when { principal == User::"user" }');
const world = await testAgents({ policies: policyFolder(gate) });
const { hub, job } = world;
const argsFor = (target) => ["send", "orchestrator", "--data", JSON.stringify({ target })];
const send = (target, ...more) => startLegate([...argsFor(target), ...more], { env: signedIn(hub.as("user")) });
const as = async (id, ...args) => expect(await legate(args, { env: signedIn(hub.as(id)) })).toMatchObject({ code: 0 });
async function shown({ output }, pattern) {
  await expect.poll(() => output.stderr, STARTING).toMatch(pattern);
  return pattern.exec(output.stderr)[1];
}
const down = (via) => ({
  orchestrator: (task, target) => task.delegate("security-scan", { target }, { via }),
  specialist: (task, target) => task.delegate("assist", { target }, { via }),
});

describe.each(["direct", "gateway"])("legate send, with handoffs via %s", (via) => {
  test("shows the progress, questions and approvals of an agent two hops down, and how to settle them", async () => {
    const { target } = job({
      ...down(via),
      async intern(task) {
        task.progress("reading \u001b[2J");
        // Of a gateway task's changes in one write, the room gets only the last.
        await shown(sent, /reading/);
        const own = await task.ask("Which branch?", { to: "user" });
        await hub.api(await hub.login("user"), "POST", `rooms/${task.room}/participants`, { id: "other" });
        const others = await task.ask("Is it yours?", { to: "other" });
        const passedUp = await task.ask("Which file?");
        await task.approval("merge", { group: "security" });
        return [own, others, passedUp];
      },
    });
    const sent = send(target);
    const answer = async (who, pattern, text) => as(who, "questions", "answer", await shown(sent, pattern), text);
    await answer(
      "user",
      /intern asks you: Which branch\?\nWaiting for user: legate questions answer (\S+) TEXT/,
      "main",
    );
    await answer("other", /asks other: Is it yours\?\nWaiting for other: legate questions answer (\S+) TEXT/, "yes");
    await answer("user", /Which file\?\nWaiting for: legate questions answer (\S+) TEXT/, "a.ts");
    const approval = await shown(sent, /Waiting for 1 of security \(merge\): legate approvals approve (\S+)/);
    await as("lead", "approvals", "approve", approval);
    const { code, stdout, stderr } = await sent.done;
    expect([code, JSON.parse(stdout)]).toEqual([0, ["main", "yes", "a.ts"]]);
    expect(stderr).toContain("orchestrator -> specialist -> intern: reading \\u001b[2J\n");
    expect(stderr).toContain(`The approval ${approval} is approved.`);
    // Each of the three agents has asked it.
    expect(stderr.match(/Which file/g).length).toBeLessThan(3);
  });
});

test("with --json it shows a question that an agent leaves open, but no progress and no other work in the room", async () => {
  const other = job({ specialist: (task) => task.ask("Unrelated?", { to: "user" }) });
  const handoff = await world.client().handoff("specialist");
  await handoff.send({ input: { target: other.target } });
  const { target } = job({
    orchestrator: (task) => task.delegate("security-scan", { target }, { onQuestion: () => undefined }),
    specialist(task) {
      task.progress("busy");
      return task.ask("Anyone?");
    },
  });
  const sent = send(target, "--json", "--room", handoff.room);
  const id = await shown(sent, /Anyone\?\nWaiting for orchestrator, or you: legate questions answer (\S+)/);
  await as("user", "questions", "answer", id, "me");
  const { stdout, stderr } = await sent.done;
  expect(JSON.parse(stdout).state).toBe("completed");
  expect(stderr).not.toMatch(/busy|Unrelated/);
});

test("it shows a step-up, and the work that is done with what that grants", async () => {
  const more = job({ specialist: (task) => task.ask("Under the step-up?", { to: "user" }) });
  const { target } = job({
    orchestrator: async (task) =>
      (await task.stepUp(more.scope, "One more")).delegate("security-scan", { target: more.target }),
  });
  const sent = send(target);
  await as("user", "approvals", "approve", await shown(sent, /Waiting for user: legate approvals approve (\S+)/));
  await as("user", "questions", "answer", await shown(sent, /step-up\?\n.*questions answer (\S+)/), "yes");
  expect(await sent.done).toMatchObject({ code: 0, stdout: "yes\n" });
});

test("it shows who can approve its own handoff", async () => {
  const sent = startLegate(["send", "intern", "--data", JSON.stringify({ target: job().target })], {
    env: signedIn(hub.as("user")),
  });
  await as("lead", "approvals", "approve", await shown(sent, /Waiting for 1 of security .*approvals approve (\S+)/));
  expect((await sent.done).code).toBe(0);
});

// util-linux's `script` gives the command a terminal.
test.runIf(process.platform === "linux")(
  "in a terminal, questions from below are answered in place, in turn",
  async () => {
    const ask = (task) => task.ask(`Name of ${task.chain.at(-1)}?`, { to: "user" });
    const { target } = job({
      orchestrator: down("direct").orchestrator,
      specialist: (task) => Promise.all([ask(task), task.delegate("assist", { target })]),
      async intern(task) {
        await shown({ output }, /asks you: Name of specialist/);
        return ask(task);
      },
    });
    const child = spawn(
      "script",
      ["-qec", '"$NODE" dist/src/cli/main.js send orchestrator --data "$DATA"', "/dev/null"],
      {
        env: { ...process.env, ...signedIn(hub.as("user")), NODE: process.execPath, DATA: JSON.stringify({ target }) },
      },
    );
    closeAfter({ close: () => child.kill() });
    const output = { stderr: "" };
    child.stdout.on("data", (text) => (output.stderr += text));
    await shown({ output }, /asks you.*asks you.*Your answer to specialist[^\n]*\n> $/s);
    child.stdin.write("Ada\n");
    await shown({ output }, /Your answer to intern[^\n]*\n> $/);
    child.stdin.write("Bob\n");
    expect((await once(child, "close"))[0]).toBe(0);
    expect(output.stderr).toMatch(/"Ada",\s+"Bob"/);
  },
);
