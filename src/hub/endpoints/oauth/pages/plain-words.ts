import type { Problem } from "../../../platform/problem.ts";

/** What a refusal means to the person who meets it in a browser. The API and the journal keep the hub's exact words. */

export const NO_COOKIES =
  "Your browser did not send this hub's cookie, which signing in needs. Allow cookies for this site, and try again.";

const ASK = "Ask an administrator of this hub for access, or use another account.";

const sentence = (text: string): string =>
  text
    .replace(/^(the|this|there|an|you|your|signing) /, (word) => word.charAt(0).toUpperCase() + word.slice(1))
    .replace(/\.?$/, ".");

const WORDS: Record<string, (detail: string) => string> = {
  disabled: (detail) => `This account cannot be used: ${detail.replace(/\.$/, "")}. ${ASK}`,
  no_group: (detail) => `Your identity provider knows you, but ${detail}. ${ASK}`,
  provider_unavailable: (detail) =>
    `The identity provider is not answering as it should. Try again in a moment, and tell an administrator if it goes on. ${sentence(detail)}`,
  sign_in_failed: (detail) =>
    detail.endsWith(": access_denied")
      ? "The sign-in was cancelled or refused at your identity provider (access_denied). Try again, or use another account."
      : `${sentence(detail)} Try again, and tell an administrator if it goes on.`,
  invalid_client: (detail) => `This hub does not know the app that sent you here: ${detail}.`,
  invalid_scope: (detail) => `The app asks for access that this account cannot give it: ${detail}.`,
};

export const inPlainWords = ({ rule, message }: Problem): string => (WORDS[rule] ?? sentence)(message);
