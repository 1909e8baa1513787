import { useMutation } from "@tanstack/react-query";
import { Bot } from "lucide-react";
import { type ReactNode, useState } from "react";
import { useNavigate } from "react-router";
import { skillIds, useAgents } from "../api/agents.ts";
import { api, body, type Schemas } from "../api/client.ts";
import { refresh } from "../api/queries.ts";
import { fieldsOf, type SchemaField, valueIn } from "../content/schema-fields.ts";
import { SchemaFields } from "../content/schema-form.tsx";
import { asList, asRecord, isRecord } from "../content/shapes.ts";
import { visible } from "../content/visible.ts";
import { Field, submitting, typed, typedList } from "../ui/fields.tsx";
import { Modal } from "../ui/modal.tsx";
import { Empty, Loaded, Refusal } from "../ui/states.tsx";
import { BudgetField, budgetIn } from "./budget-field.tsx";

type Agent = Schemas["Agent"];

/** As in `src/a2a/extension.ts`, which the console may not import. */
const LEGATE_EXTENSION = "urn:legate:delegation:v1";

interface Props {
  agent?: string;
  /** Default: a new room. */
  room?: string;
  onClose(): void;
}

/** A library agent publishes each skill's input in its card. An input of text alone is the request itself. */
function inputOf(agent: Agent | undefined, skill: string): SchemaField[] | undefined {
  const extensions = asList(asRecord(asRecord(agent?.card).capabilities).extensions).map(asRecord);
  const ours = extensions.find(({ uri }) => uri === LEGATE_EXTENSION);
  const { inputSchema } = asRecord(asRecord(asRecord(ours?.params).skills)[skill]);
  if (!isRecord(inputSchema)) return undefined;
  return Object.keys(asRecord(inputSchema.properties)).some((key) => key !== "text")
    ? fieldsOf(inputSchema)
    : undefined;
}

function Form({ agents, agent: given, room, onClose }: Props & { agents: Agent[] }): ReactNode {
  const navigate = useNavigate();
  const [id, setId] = useState(given ?? "");
  const [chosen, setChosen] = useState("");
  const agent = agents.find((one) => one.id === id);
  const skills = skillIds(agent?.card);
  const skill = skills.includes(chosen) ? chosen : skills.length === 1 ? (skills[0] as string) : "";
  const input = inputOf(agent, skill);
  const starting = useMutation({
    async mutationFn(form: FormData) {
      const task = {
        agent: id,
        room,
        skill: skill || undefined,
        text: typed(form, "text") ?? "",
        scope: typedList(form, "scope"),
        budget: budgetIn(form),
        data: input && asRecord(valueIn(form, input)),
      };
      return body(api.POST("/api/v1/tasks", { body: task }));
    },
    onSuccess(started) {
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
      {skills.length > 1 && (
        <Field label="Skill">
          <select value={skill} onChange={({ target }) => setChosen(target.value)}>
            <option value="">Let the agent choose</option>
            {[...new Set(skills)].map((one) => (
              <option key={one} value={one}>
                {visible(one)}
              </option>
            ))}
          </select>
        </Field>
      )}
      <Field label="Request" hint="Every later hop, and every approver, is shown these words as your intent.">
        <textarea name="text" rows={3} required maxLength={16_384} />
      </Field>
      {input && (
        <SchemaFields
          key={`${id} ${skill}`}
          fields={input}
          caption={`The input that ${id} asks for`}
          otherwise="Input"
        />
      )}
      <Field
        label="Scope (optional)"
        hint="Left empty, it is what the skill needs and passes on, if it declares both, or else all that you and the agent have in common."
      >
        <input name="scope" placeholder={agent?.scope.join(" ")} autoCapitalize="none" spellCheck={false} />
      </Field>
      <BudgetField />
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
