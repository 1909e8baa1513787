import type { AgentCard } from "./model.ts";

/** Where an agent's SDK departs from the specification in a way that its caller must know beforehand. */
export interface Quirks {
  /** A send serves it better than a stream, so it is streamed from only for a caller who streams. */
  avoidsStreams?: true;
  /** When such a call is cut off, the work stops and the task stays `working` for ever. */
  diesWith?: "any call" | "blocking send";
  /** An artifact under an id that it has used is one more, and no replacement. */
  listsEachArtifact?: true;
  /** Over REST in 0.3 it reads only what others read over JSON-RPC. */
  readsSchemaOverRest?: true;
  /** It ignores `blocking: false`, which its own client writes in any configuration. */
  alwaysBlocks?: true;
}

/** Mastra aborts a task whose stream is closed, as a restart of the hub would do, and gives a stream another result than a send. */
const MASTRA: Quirks = { avoidsStreams: true };

/** Each SDK with the fields that it always writes in a card, in its order. */
const BY_FIELDS: [fields: RegExp[], quirks: Quirks][] = [
  // .NET 0.3, which after an exception leaves its stream open and silent. The Java SDK differs only in the first of these.
  [
    [
      /"protocolVersion":\s*"[^"]*",\s*("documentationUrl":\s*(null|"[^"]*"),\s*)?"capabilities":/,
      /"stateTransitionHistory":\s*\w+,\s*"extensions":/,
      /"supportsAuthenticatedExtendedCard":\s*\w+,\s*"additionalInterfaces":/,
    ],
    {
      avoidsStreams: true,
      diesWith: "any call",
      listsEachArtifact: true,
      readsSchemaOverRest: true,
      alwaysBlocks: true,
    },
  ],
  // .NET 1.0.
  [
    [/"iconUrl":\s*(null|"[^"]*"),\s*"supportedInterfaces":/, /"tenant":\s*(null|"[^"]*"),\s*"protocolVersion":/],
    { diesWith: "blocking send" },
  ],
];

/** `written` is the card as its agent wrote it. */
export function quirksOf({ provider }: Pick<AgentCard, "provider">, written: string): Quirks {
  if (provider?.organization === "Mastra") return MASTRA;
  return BY_FIELDS.find(([fields]) => fields.every((field) => field.test(written)))?.[1] ?? {};
}
