import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { askersOf } from "../../src/authority/mention-text.ts";
import { api, body } from "../api/client.ts";
import { Plain, Quoted } from "../content/quoted.tsx";
import { useParam } from "../ui/param.ts";
import { Refusal } from "../ui/states.tsx";
import { Who } from "../ui/who.tsx";

export interface Meaning {
  answers?: string;
  newTask?: boolean;
}

interface Props {
  room: string;
  /** The agents that the message mentions. */
  names: string[];
  onChoose(meaning: Meaning): void;
}

/** Asks what a message is meant as, once the hub has said that an agent which it mentions waits for an answer. */
export function AnswerOrTask({ room, names, onChoose }: Props): ReactNode {
  const [, openQuestion] = useParam("question");
  const open = useQuery({
    queryKey: ["question", "in", room],
    queryFn: () => body(api.GET("/api/v1/questions", { params: { query: { room, mayAnswer: true } } })),
    gcTime: 0,
  });
  if (open.isPending) return null;
  const questions = open.data?.items.filter((question) => askersOf(question).some((id) => names.includes(id))) ?? [];
  return (
    <div className="notice warn stack which" role="alert">
      <b>Your message has not been sent. {questions.length > 0 && "Is it an answer, or a new task?"}</b>
      <Refusal error={open.error} />
      {questions.map(({ id, chain, text, schema }) => (
        <div key={id} className="stack">
          <Quoted
            caption={
              <span>
                <Who id={chain.at(-1) as string} /> asked
              </span>
            }
          >
            <Plain text={text} />
          </Quoted>
          <div className="row">
            {schema === null || schema.type === "string" ? (
              <button type="button" className="button primary" onClick={() => onChoose({ answers: id, newTask: true })}>
                Send as the answer
              </button>
            ) : (
              <button type="button" className="button primary" onClick={() => openQuestion(id)}>
                Answer in its form
              </button>
            )}
          </div>
        </div>
      ))}
      <div className="row">
        <button type="button" className="button" onClick={() => onChoose({ newTask: true })}>
          Send as a new task
        </button>
      </div>
    </div>
  );
}
