import { realpath, stat } from "node:fs/promises";
import { isAbsolute, relative, resolve, sep } from "node:path";
import type { Part } from "../../../a2a/model.ts";
import { isObject } from "../../../net/json.ts";

/** Data with `cwd`, and at most `text` beside it, is the skill's input. Any other data is part of the prompt. */
const isInput = (data: unknown): data is { cwd: unknown; text?: unknown } =>
  isObject(data) && "cwd" in data && Object.keys(data).every((key) => key === "cwd" || key === "text");

async function folderBelow(root: string, given: string): Promise<string | undefined> {
  const [top, folder] = await Promise.all([realpath(root), realpath(resolve(root, given))]);
  const path = relative(top, folder);
  const isBelow = path.split(sep)[0] !== ".." && !isAbsolute(path);
  return isBelow && (await stat(folder)).isDirectory() ? folder : undefined;
}

/** The folder that a message asks for, which is `root` or lies below it, and the parts that are left for the prompt. */
export async function folderOf(
  root: string,
  all: Part[],
): Promise<{ cwd: string; parts: Part[] } | { refused: string }> {
  const [input, ...others] = all.map(({ data }) => data).filter(isInput);
  if (!input) return { cwd: root, parts: all };
  const { cwd: given, text = "" } = input;
  if (others.length > 0 || typeof given !== "string" || typeof text !== "string")
    return { refused: "give cwd once, and cwd and text as strings" };
  // One answer for every cause, so that a caller learns nothing of the folders outside.
  const cwd = await folderBelow(root, given).catch(() => undefined);
  if (!cwd) return { refused: "cwd must name a folder below the connector's --cwd" };
  return { cwd, parts: all.flatMap((part) => (part.data !== input ? [part] : text ? [{ text }] : [])) };
}
