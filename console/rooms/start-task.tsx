import { useMutation } from "@tanstack/react-query";
import { Bot } from "lucide-react";
import type { ReactNode } from "react";
import { useNavigate } from "react-router";
import { useAgents } from "../api/agents.ts";
import { api, isReplayed, type Schemas } from "../api/client.ts";
import { refresh } from "../api/queries.ts";
import { valueIn } from "../content/schema-fields.ts";
import { SchemaFields } from "../content/schema-form.tsx";
import { asRecord } from "../content/shapes.ts";
import { visible } from "../content/visible.ts";
import { discardDrafts, useDraft, useFieldsDraft } from "../ui/draft.ts";
import { Field, submitting, typed, typedList } from "../ui/fields.tsx";
import { Modal } from "../ui/modal.tsx";
import { Empty, Loaded, Refusal } from "../ui/states.tsx";
import { noteAlreadySent } from "./already-sent.tsx";
import { BudgetField, budgetIn } from "./budget-field.tsx";
import { inputOf, requiredExtensions, SkillField, scopeFrom, scopeTemplateOf, skillOf } from "./skills.tsx";

type Agent = Schemas["Agent"];

interface Props {
  agent?: string;
  /** Default: a new room. */
  room?: string;
  /** The keys of the drafts that the form shares with the message that it was opened from. */
  shared?: { text: string; fresh: string; skill: string };
  onClose(): void;
}

function Form({ agents, agent: given, room, shared, onClose }: Props & { agents: Agent[] }): ReactNode {
  const navigate = useNavigate();
  const draft = `task/${room ?? ""}/${given ?? ""}`;
  const [picked, setId] = useDraft(`${draft}/agent`);
  const id = agents.some((one) => one.id === picked) ? picked : (given ?? "");
  const [chosen, setChosen] = useDraft(shared && id === given ? shared.skill : `${draft}/skill/${id}`);
  const [text, setText] = useDraft(shared?.text ?? `${draft}/text`);
  const [fresh, setFresh] = useDraft(shared?.fresh ?? `${draft}/fresh`);
  const [scope, setScope] = useDraft(`${draft}/scope`);
  const agent = agents.find((one) => one.id === id);
  const skill = skillOf(agent, chosen);
  const input = inputOf(agent, skill);
  // A control is named by its place, so its value is kept only for as long as the fields are the same.
  const inputKey = `${draft}/input/${JSON.stringify([id, skill, input?.map(({ key, options }) => [key, options])])}`;
  const inputDraft = useFieldsDraft(inputKey);
  const extensions = requiredExtensions(agent);
  const template = scopeTemplateOf(agent, skill);
  const starting = useMutation({
    async mutationFn(form: FormData) {
      const [text, fields] = [typed(form, "text") ?? "", input && asRecord(valueIn(form, input))];
      const task = {
        agent: id,
        room,
        skill,
        newContext: fresh !== "",
        text,
        scope: typedList(form, "scope") ?? scopeFrom(template, { text, ...fields }),
        budget: budgetIn(form),
        data: fields,
      };
      const { data, response } = await api.POST("/api/v1/tasks", { body: task });
      return { ...(data as NonNullable<typeof data>), replayed: isReplayed(response) };
    },
    onSuccess(started) {
      for (const key of [draft, ...(shared ? [shared.text, shared.fresh] : [])]) discardDrafts(key);
      noteAlreadySent(started.room, started.replayed ? "task" : undefined);
      refresh("rooms");
      onClose();
      if (started.room !== room) navigate(`/rooms/${started.room}`);
    },
  });
  return (
    <form className="stack" onSubmit={submitting((form) => starting.mutate(form))}>
      <Field label="Agent">
        <select required value={id} onChange={({ target }) => setId(target.value)}>
          <option value="">Choose…</option>
          {[...new Set([...agents.map((one) => one.id), ...(given ? [given] : [])])].map((one) => (
            <option key={one}>{one}</option>
          ))}
        </select>
      </Field>
      <SkillField label="Skill" agent={agent} chosen={chosen} onChoose={setChosen} />
      {extensions.length > 0 && (
        <p className="soft clipped">
          The task is sent with the A2A extensions that this agent requires: {visible(extensions.join(", "))}
        </p>
      )}
      <Field label="Request" hint="Every agent that works on the task, and every approver, sees these words.">
        <textarea
          name="text"
          rows={3}
          required
          maxLength={16_384}
          value={text}
          onChange={({ target }) => setText(target.value)}
        />
      </Field>
      {input && (
        <div key={inputKey} ref={inputDraft}>
          <SchemaFields fields={input} caption={`The input that ${id} asks for`} otherwise="Input" />
        </div>
      )}
      {room !== undefined && (
        <label className="check">
          <input
            type="checkbox"
            checked={fresh !== ""}
            onChange={({ target }) => setFresh(target.checked ? "yes" : "")}
          />
          Start a new conversation with this agent
        </label>
      )}
      <Field
        label="Scope (optional)"
        hint={
          template
            ? "If you leave this empty, the agent gets the scope that its skill names, filled in from the input. If the input lacks a part of it, the agent gets all the scopes that you and it have in common."
            : "If you leave this empty, the agent gets all the scopes that you and it have in common. A skill that declares what it passes on gets only what it declares."
        }
      >
        <input
          name="scope"
          value={scope}
          onChange={({ target }) => setScope(target.value)}
          placeholder={template ? visible(template) : agent?.scope.join(" ")}
          autoCapitalize="none"
          spellCheck={false}
        />
      </Field>
      <BudgetField draft={`${draft}/budget`} />
      <Refusal error={starting.error} />
      <div className="row end">
        <button type="submit" className="button primary" disabled={starting.isPending}>
          Start
        </button>
      </div>
    </form>
  );
}

export function StartTask(props: Props): ReactNode {
  return (
    <Modal title="Start a task" onClose={props.onClose}>
      <Loaded query={useAgents()} what="the agents">
        {(agents) =>
          agents.length > 0 ? (
            <Form agents={agents} {...props} />
          ) : (
            <Empty icon={Bot} title="No agent is registered">
              An admin can register one under Agents.
            </Empty>
          )
        }
      </Loaded>
    </Modal>
  );
}
