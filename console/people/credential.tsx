import type { ReactNode } from "react";
import { BASE_PATH } from "../api/client.ts";
import { Copyable } from "../ui/copy.tsx";
import { Facts } from "../ui/page.tsx";

/** A person's password or API key. It is made in the browser, so that a lost answer does not lose it. */

/** 32 characters that are not mistaken for each other, so each carries five bits. */
const ALPHABET = "abcdefghijkmnpqrstuvwxyz23456789";

const random = (length: number): string =>
  Array.from(crypto.getRandomValues(new Uint8Array(length)), (byte) => ALPHABET[byte % ALPHABET.length]).join("");

export const newPassword = (): string => Array.from({ length: 4 }, () => random(5)).join("-");

export type Credential = { password: string } | { apiKey: string };

export function HowToSignIn({ id, credential }: { id: string; credential: Credential }): ReactNode {
  const hub = location.origin + BASE_PATH;
  const facts =
    "password" in credential
      ? {
          "Sign in at": <Copyable what="the address" text={`${hub}/sign-in`} />,
          "User name": <Copyable what="the user name" text={id} />,
          Password: <Copyable what="the password" text={credential.password} />,
        }
      : {
          "API key": <Copyable what="the API key" text={credential.apiKey} />,
          Command: <Copyable what="the command" text={`legate console --hub ${hub} --id ${id}`} />,
        };
  return (
    <>
      <p className="notice warn">
        Pass this on to them now, by a private channel. The hub cannot show it again.
        {"apiKey" in credential && " With the key in LEGATE_SECRET, the command gives them a link that signs them in."}
      </p>
      <Facts of={facts} />
    </>
  );
}
