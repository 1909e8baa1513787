/** In 0.3 the Java SDK names an error by its class, and not by its code, over REST and in a stream. */

const CLASSES = {
  TASK_NOT_FOUND: "TaskNotFoundError",
  TASK_NOT_CANCELABLE: "TaskNotCancelableError",
  PUSH_NOTIFICATION_NOT_SUPPORTED: "PushNotificationNotSupportedError",
  UNSUPPORTED_OPERATION: "UnsupportedOperationError",
  CONTENT_TYPE_NOT_SUPPORTED: "ContentTypeNotSupportedError",
  INVALID_AGENT_RESPONSE: "InvalidAgentResponseError",
  EXTENDED_AGENT_CARD_NOT_CONFIGURED: "AuthenticatedExtendedCardNotConfiguredError",
  PARSE_ERROR: "JSONParseError",
  INVALID_REQUEST: "InvalidRequestError",
  METHOD_NOT_FOUND: "MethodNotFoundError",
  INVALID_PARAMS: "InvalidParamsError",
  INTERNAL: "InternalError",
};
type Named = keyof typeof CLASSES;

/** Its client needs some class, and takes one that it does not know for an error of no particular kind. */
export const javaClassOf = (reason: string): string => `io.a2a.spec.${CLASSES[reason as Named] ?? "JSONRPCError"}`;

const NAMED = /^(?:io\.a2a|org\.a2aproject\.sdk\.compat03)\.spec\.([A-Za-z]+)(?:_v0_3)?(?:: |$)/;

/** The reason that a text names, if it starts with a class of that SDK, and the words after that. */
export function readJavaError(text: unknown): { reason: Named; words: string } | undefined {
  const found = typeof text === "string" && NAMED.exec(text);
  if (!found) return undefined;
  const reason = (Object.keys(CLASSES) as Named[]).find((name) => CLASSES[name] === found[1]) ?? "INTERNAL";
  return { reason, words: found.input.slice(found[0].length) };
}
