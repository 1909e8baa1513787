import { jsonSchemaTransformObject } from "fastify-type-provider-zod";

type Transform = typeof jsonSchemaTransformObject;

const namesIn = (part: unknown): string[] =>
  [...JSON.stringify(part ?? null).matchAll(/"#\/components\/schemas\/([^"]+)"/g)].map(([, name]) => name as string);

/** Zod's named schemas are the whole process's, and those of a program that embeds the hub must not be published. */
export function withOwnSchemas(input: Parameters<Transform>[0]): ReturnType<Transform> {
  const document = jsonSchemaTransformObject(input);
  if (!("components" in document) || !document.components?.schemas) return document;
  const { schemas } = document.components;
  const used = new Set(namesIn(document.paths));
  for (const name of used) for (const inner of namesIn(schemas[name])) used.add(inner);
  for (const name of Object.keys(schemas)) if (!used.has(name)) delete schemas[name];
  return document;
}
