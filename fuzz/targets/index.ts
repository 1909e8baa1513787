import type { Target } from "../campaign.ts";
import { auditExports } from "./audit-exports.ts";
import { cards, signedCards } from "./cards.ts";
import { config } from "./config.ts";
import { diffs } from "./diffs.ts";
import { forms } from "./forms.ts";
import { frames } from "./frames.ts";
import { grants } from "./grants.ts";
import { grpc, jsonRpc, legacyJsonRpc, legacyRest, rest } from "./requests.ts";
import { scopeMaps, scopes } from "./scopes.ts";
import { sse } from "./sse.ts";

/** Each is given an empty folder for its files. */
export const TARGETS: Record<string, (folder: string) => Target | Promise<Target>> = {
  scopes,
  "scope-maps": scopeMaps,
  cards,
  "signed-cards": signedCards,
  config,
  diffs,
  exports: auditExports,
  jsonrpc: jsonRpc,
  "jsonrpc-0.3": legacyJsonRpc,
  rest,
  "rest-0.3": legacyRest,
  grpc,
  forms,
  sse,
  frames,
  grants,
};
