import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import type { Budget } from "../../src/authority/budget.ts";
import { type Priced, parseBudget, unitWarnings } from "../../src/authority/budget-text.ts";
import { api, body } from "../api/client.ts";
import { useDraft } from "../ui/draft.ts";
import { Field, typed } from "../ui/fields.tsx";

async function allResources(): Promise<Priced[]> {
  const all: Priced[] = [];
  let cursor: string | undefined;
  do {
    const { items, next } = await body(api.GET("/api/v1/resources", { params: { query: { limit: 500, cursor } } }));
    all.push(...items);
    cursor = next ?? undefined;
  } while (cursor !== undefined);
  return all;
}

/** What was typed in a `BudgetField`. Throws if it is no budget. */
export function budgetIn(form: FormData): Budget | undefined {
  const text = typed(form, "budget");
  const budget = text === undefined ? undefined : parseBudget(text);
  if (typeof budget === "string") throw new Error(budget);
  return budget;
}

export function BudgetField({ draft }: { draft: string }): ReactNode {
  const [text, setText] = useDraft(draft);
  const budget = parseBudget(text);
  const resources = useQuery({ queryKey: ["resources", "prices"], queryFn: allResources, enabled: text !== "" }).data;
  return (
    <>
      <Field label="Budget (optional)" hint="The most that the task, and all the work below it, may spend.">
        <input
          name="budget"
          placeholder="usd=50, calls=200"
          maxLength={2048}
          autoCapitalize="none"
          spellCheck={false}
          value={text}
          onChange={({ target }) => setText(target.value)}
        />
      </Field>
      {resources &&
        typeof budget !== "string" &&
        unitWarnings(Object.keys(budget), resources).map((warning) => (
          <p key={warning} className="notice warn" role="status">
            {warning}
          </p>
        ))}
    </>
  );
}
