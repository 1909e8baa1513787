import { unescape as unescaped } from "node:querystring";
import { isNumber } from "../../../authority/exact-json.ts";
import { isObject } from "../../../net/json.ts";

/** What a JSON Schema says of the values at one place: enough to convert them, and to check a policy. It validates nothing. */

type Node = Record<string, unknown>;

export interface Shape {
  /** JSON Schema's names. Undefined where any type will do. */
  types: string[] | undefined;
  /** The members that are declared, in any branch. */
  names: Set<string>;
  required: Set<string>;
  /** The schema says in so many words that it takes members which it does not name. */
  open: boolean;
  /** A default other than null. */
  default: unknown;
  member(name: string): Shape | undefined;
  item(): Shape | undefined;
}

const MAX_REMEMBERED = 2_000;
/** A longer chain of references is taken to allow any type. */
const MAX_HOPS = 64;

/** Two names that some decoder takes for one. Go's ignores case, by Unicode's folding. */
export const foldName = (name: string): string => name.normalize("NFKC").toLowerCase().toUpperCase();

/**
 * Protobuf's JSON takes `dry_run` for `dryRun`, and many form parsers take `amount[]` or `[amount]` for `amount`. PHP
 * ends a name at NUL, and reads a dot, a space or a lone `[` as `_`.
 */
export const looseName = (name: string): string =>
  /^[a-zA-Z\d]*$/.test(name)
    ? name.toUpperCase()
    : foldName(
        name
          .replace(/^[[\]]+|\0.*/gs, "")
          .replace(/(\[[^[\]]*)?\].*/s, "")
          .replace(/[-_.\s[]/g, ""),
      );

const nodesIn = (value: unknown): Node[] => [value].flat().filter(isObject);
const typeOf = (value: unknown): string =>
  value === null ? "null" : isNumber(value) ? "number" : Array.isArray(value) ? "array" : typeof value;

export function shapeOf(root: Node): Shape {
  const ids = new Map<Node, number>();
  const shapes = new Map<string, Shape>();
  const knownTypes = new Map<Node, string[] | undefined>();

  function target({ $ref }: Node): unknown {
    if (typeof $ref !== "string" || !/^#(\/|$)/.test($ref)) return undefined;
    const keys = $ref.split("/").slice(1);
    return keys.reduce<unknown>(
      (node, key) => (node as Node | undefined)?.[unescaped(key).replaceAll("~1", "/").replaceAll("~0", "~")],
      root,
    );
  }
  const always = (node: Node): Node[] => [...nodesIn(target(node)), ...nodesIn(node.allOf)];
  const branches = (node: Node): Node[] => [...nodesIn(node.anyOf), ...nodesIn(node.oneOf)];

  function closure(start: Node[], next: (node: Node) => Node[]): Node[] {
    const found = new Set(start);
    for (const node of found) for (const other of next(node)) found.add(other);
    return [...found];
  }

  function union(nodes: Node[], hops = 0): string[] | undefined {
    const each = nodes.map((node) => typesOf(node, hops));
    return each.length === 0 || each.includes(undefined) ? undefined : [...new Set(each.flat() as string[])];
  }

  function typesOf(node: Node, hops = 0): string[] | undefined {
    if (knownTypes.has(node) || hops > MAX_HOPS) return knownTypes.get(node);
    // A schema may refer to itself.
    knownTypes.set(node, undefined);
    const listed = "const" in node ? [node.const] : Array.isArray(node.enum) ? node.enum : undefined;
    const types =
      (node.type === undefined ? listed?.map(typeOf) : [node.type].flat().filter((type) => typeof type === "string")) ??
      always(node)
        .map((other) => typesOf(other, hops + 1))
        .find(Boolean) ??
      union(branches(node), hops + 1);
    knownTypes.set(node, types);
    return types;
  }

  function shapeFor(start: Node[]): Shape | undefined {
    if (start.length === 0) return undefined;
    const key = start.map((node) => ids.get(node) ?? ids.set(node, ids.size).size - 1).join();
    const known = shapes.get(key);
    if (known) return known;
    const certain = closure(start, always);
    const all = closure(start, (node) => [...always(node), ...branches(node), ...nodesIn([node.then, node.else])]);
    const members = all.flatMap(({ properties }) => nodesIn(properties));
    const others = all.flatMap(({ additionalProperties }) => nodesIn(additionalProperties));
    const names = new Set(members.flatMap(Object.keys));
    const shape: Shape = {
      types: union(start.filter((node) => typesOf(node))),
      names,
      required: new Set(certain.flatMap(({ required }) => (Array.isArray(required) ? required : []))),
      open: others.length > 0 || all.some((node) => node.additionalProperties === true || node.patternProperties),
      default: certain.find((node) => node.default !== undefined)?.default ?? undefined,
      member: (name) => shapeFor(names.has(name) ? nodesIn(members.map((declared) => declared[name])) : others),
      // The items of a tuple have a type each.
      item: () => shapeFor(all.flatMap(({ items, prefixItems }) => (isObject(items) && !prefixItems ? [items] : []))),
    };
    if (shapes.size < MAX_REMEMBERED) shapes.set(key, shape);
    return shape;
  }

  return shapeFor([root]) as Shape;
}
