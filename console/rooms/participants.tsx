import { useMutation, useQuery } from "@tanstack/react-query";
import { type ReactNode, useId, useState } from "react";
import { useNavigate } from "react-router";
import { useAgents } from "../api/agents.ts";
import { api, at, body } from "../api/client.ts";
import { POLL_MS, refresh } from "../api/queries.ts";
import { EndingWork } from "../people/ending-work.tsx";
import { unlessGone } from "../people/reads.ts";
import { useMe } from "../shell/session.tsx";
import { Field, submitting } from "../ui/fields.tsx";
import { Modal } from "../ui/modal.tsx";
import { Loaded, Refusal } from "../ui/states.tsx";
import { Who } from "../ui/who.tsx";

/** Who is in a room: adding someone, removing someone, and leaving. */

const READS = {
  everything: "They can read everything in this room, including its past.",
  part: "They can read a part of this room's history, and everything from now on.",
  fromNow: "They can read only what happens after they were added.",
};

function Participant({ id }: { id: string }): ReactNode {
  return id.startsWith("group:") ? `the group ${id.slice("group:".length)}` : <Who id={id} />;
}

function Add({ room }: { room: string }): ReactNode {
  const [name, setName] = useState("");
  const [history, setHistory] = useState(false);
  const [agents, list] = [useAgents().data ?? [], useId()];
  const adding = useMutation({
    mutationFn: (id: string) =>
      body(api.POST("/api/v1/rooms/{id}/participants", { ...at(room), body: { id, history } })),
    onSuccess() {
      finding.reset();
      setName("");
      setHistory(false);
      refresh("room");
    },
  });
  const finding = useMutation({
    async mutationFn(text: string) {
      const params = { path: { id: room }, query: { name: text } };
      const { items } = await body(api.GET("/api/v1/rooms/{id}/candidates", { params }));
      if (items.length === 0)
        throw new Error(`${text} is not a registered, enabled user or agent. Type a whole name, or a user name`);
      // Anyone can take a name, so only an id is added without being shown first.
      if (items[0]?.id !== text) return items;
      adding.mutate(text);
      return [];
    },
    onMutate: () => adding.reset(),
  });
  const [busy, added] = [finding.isPending || adding.isPending, adding.data?.added];
  return (
    <form className="stack" onSubmit={submitting(() => finding.mutate(name.trim()))}>
      <Field label="Add a person or an agent" hint="Type a person's whole name or user name, or choose an agent.">
        <input
          list={list}
          required
          pattern=".*\S.*"
          maxLength={128}
          autoComplete="off"
          autoCapitalize="none"
          spellCheck={false}
          value={name}
          onChange={({ target }) => {
            setName(target.value);
            finding.reset();
          }}
        />
      </Field>
      <datalist id={list}>
        {agents.map(({ id }) => (
          <option key={id} value={id} />
        ))}
      </datalist>
      <label className="check">
        <input type="checkbox" checked={history} onChange={({ target }) => setHistory(target.checked)} />
        Also let them read what has happened so far
      </label>
      {finding.data?.length ? (
        <>
          <p role="status">People choose their own names, so check the user name before you add someone.</p>
          <ul className="lines" aria-label="People of that name">
            {finding.data.map(({ id }) => (
              <li key={id} className="row apart">
                <Who id={id} />
                <button
                  type="button"
                  className="button small"
                  aria-label={`Add ${id}`}
                  disabled={busy}
                  onClick={() => adding.mutate(id)}
                >
                  Add
                </button>
              </li>
            ))}
          </ul>
        </>
      ) : null}
      {added && (
        <p className="notice good" role="status">
          <Who id={added.id} /> {added.changed ? "was added." : "is already a participant."} {READS[added.reads]}
        </p>
      )}
      <Refusal error={finding.error ?? adding.error} />
      {!finding.data?.length && (
        <div className="row end">
          <button type="submit" className="button primary" disabled={busy}>
            Add
          </button>
        </div>
      )}
    </form>
  );
}

function Removal({ room, id, onDone }: { room: string; id: string; onDone(): void }): ReactNode {
  const [leaving, navigate] = [useMe().id === id, useNavigate()];
  const options = { params: { path: { id: room, principal: id } } };
  const removing = useMutation({
    mutationFn: () => api.DELETE("/api/v1/rooms/{id}/participants/{principal}", options).catch(unlessGone),
    async onSuccess() {
      if (leaving) await navigate("/rooms");
      else onDone();
      refresh("room", "rooms");
    },
  });
  const preview = useQuery({
    queryKey: ["removal", room, id],
    queryFn: () => body(api.GET("/api/v1/rooms/{id}/participants/{principal}/removal", options)),
    enabled: removing.isIdle,
    refetchInterval: POLL_MS,
    gcTime: 0,
  });
  const they = leaving ? "You" : "They";
  return (
    <>
      {!leaving && (
        <p>
          This removes <Participant id={id} /> from the room.
        </p>
      )}
      <Loaded query={preview} what="what will end">
        {({ refusal, work, stillReads }) =>
          refusal ? (
            <Refusal error={new Error(refusal)} />
          ) : (
            <>
              <p>
                {stillReads
                  ? `${they} will still be able to read it, as an admin, as an audit reader or through a group.`
                  : `${they} will lose ${leaving ? "your" : "their"} place in it until someone adds ${leaving ? "you" : "them"} again.`}
              </p>
              <EndingWork work={work} />
            </>
          )
        }
      </Loaded>
      <Refusal error={removing.error} />
      <div className="row end">
        <button type="button" className="button" onClick={onDone}>
          Back
        </button>
        <button
          type="button"
          className="button primary bad"
          disabled={removing.isPending || preview.data?.refusal !== null}
          onClick={() => removing.mutate()}
        >
          {leaving ? "Leave the room" : "Remove"}
        </button>
      </div>
    </>
  );
}

interface Props {
  room: string;
  participants: string[];
  onClose(): void;
}

export function Participants({ room, participants, onClose }: Props): ReactNode {
  const me = useMe().id;
  const [removing, setRemoving] = useState<string>();
  if (removing)
    return (
      <Modal title={removing === me ? "Leave this room?" : "Remove a participant?"} onClose={onClose}>
        <Removal room={room} id={removing} onDone={() => setRemoving(undefined)} />
      </Modal>
    );
  return (
    <Modal title="Participants" onClose={onClose}>
      <ul className="lines scrolling" aria-label="Participants">
        {participants.map((id) => (
          <li key={id} className="row apart">
            <Participant id={id} />
            <button
              type="button"
              className="button small"
              aria-label={id === me ? undefined : `Remove ${id}`}
              onClick={() => setRemoving(id)}
            >
              {id === me ? "Leave" : "Remove"}
            </button>
          </li>
        ))}
      </ul>
      <Add room={room} />
    </Modal>
  );
}
