import { expect, test } from "vitest";
import { Recorder } from "../../src/hub/domain/tasks/record.ts";
import { insertTask, readTask } from "../../src/hub/domain/tasks/tasks.ts";
import { append } from "../../src/hub/platform/journal/append.ts";
import { openStore, query, StoreError } from "../../src/hub/platform/store/index.ts";
import { newDatabase } from "../support/databases.ts";
import { closeAfter } from "../support/hub.ts";

const SENDING = {
  ...{ id: "task", context_id: "context", agent_id: "agent", owner: "user", delegation_id: "delegation" },
  ...{ state: "TASK_STATE_SUBMITTED", updated_at: 0, last_event: 1, bytes: 0, turn: 1, has_push: 0 },
  ...{ turn_digest: null, answer: null, remote_id: null, remote_context_id: null, replica: null, cancel: null },
  ...{ relay: "sending", node: "node", epoch: 1, open: 1, outgoing: "{}", approval_id: null },
};

function losingAnAnswer(store, row) {
  let losses = 1;
  async function write(work) {
    const result = await store.write(work);
    if (losses-- > 0) throw new StoreError("the database failed: Connection terminated unexpectedly");
    return result;
  }
  const services = { store: { write }, closing: new AbortController().signal, log: { warn() {} } };
  return new Recorder(services, { id: "delegation", to: "agent" }, row);
}

test("an approved message is on record as sent once, though the database's answer is lost", async () => {
  const store = closeAfter(await openStore(await newDatabase()));
  const row = await store.write(async (batch) => {
    const queued = { ...SENDING, relay: "queued", request_seq: await append(batch, { type: "task.requested" }) };
    insertTask(batch, queued);
    return queued;
  });
  const recorder = losingAnAnswer(store, row);
  recorder.dispatch({ type: "attempted" });
  expect(await recorder.flush()).toMatchObject({ relay: "sending", request_seq: null });
  const entries = await store.all(query.selectFrom("entries").select("type").orderBy("seq"));
  expect(entries.map(({ type }) => type)).toEqual(["task.requested", "task.started"]);
});

test.for([
  [["requeued"], "queued"],
  [["answered"], "sent"],
  [["dropped", "parked"], "idle"],
])("a relay goes on after %j is committed and the database's answer is lost", async ([types, relay]) => {
  const store = closeAfter(await openStore(await newDatabase()));
  await store.write((batch) => insertTask(batch, SENDING));
  const recorder = losingAnAnswer(store, SENDING);
  for (const type of types) recorder.dispatch({ type });
  expect(await recorder.flush()).toMatchObject({ relay });
  expect(await readTask(store, "task")).toMatchObject({ relay, epoch: 1 });
});
