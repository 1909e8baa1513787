import { z } from "zod";
import { duration } from "../fields.ts";

const age = duration("1h", "36500d").optional();

/** What is not given is kept for ever. */
export const retention = z.strictObject({ tasks: age, content: age }).prefault({});
