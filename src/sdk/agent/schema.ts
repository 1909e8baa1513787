/** A Standard Schema, as zod, Valibot and ArkType make. */
export interface Schema<Output> {
  readonly "~standard": {
    readonly types?: { readonly output: Output };
    readonly validate: (value: unknown) => Validated | Promise<Validated>;
    readonly jsonSchema?: { readonly input: (options: { target: "draft-2020-12" }) => Record<string, unknown> };
  };
}

interface Validated {
  readonly value?: unknown;
  readonly issues?: readonly {
    readonly message: string;
    readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[];
  }[];
}

export interface Violation {
  field: string;
  description: string;
}

export type Path = string[];

export interface Invalid {
  /** The first few. */
  violations: Violation[];
  /** Where each violation lies. */
  faults: Path[];
}

/** The checked value, or what is wrong with it. Fields are named below `whole`. */
export async function validate<Output>(
  schema: Schema<Output>,
  value: unknown,
  whole: string,
): Promise<{ value: Output } | Invalid> {
  const result = await schema["~standard"].validate(value);
  if (!result.issues) return { value: result.value as Output };
  const faults = result.issues.map(({ path = [] }) =>
    path.map((step) => String(typeof step === "object" ? step.key : step)),
  );
  const violations = result.issues.slice(0, 10).map(({ message }, place) => ({
    field: [whole, ...(faults[place] as Path)].join("."),
    description: message,
  }));
  return { violations, faults };
}

export function jsonSchemaOf(schema: Schema<unknown> | undefined): Record<string, unknown> | undefined {
  try {
    return schema?.["~standard"].jsonSchema?.input({ target: "draft-2020-12" });
  } catch {
    // Some schemas have no JSON Schema. They are still enforced.
    return undefined;
  }
}

export function describeViolations(violations: Violation[]): string {
  return violations.map(({ field, description }) => `${field}: ${description}`).join("; ");
}
