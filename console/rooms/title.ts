import type { Schemas } from "../api/client.ts";
import { visible } from "../content/visible.ts";

/** The end of its id tells one untitled room from the next. */
export const titleOf = ({ id, title, label }: Schemas["Room"]): string =>
  visible(title || label || "") || `Untitled room ${id.slice(-6)}`;
