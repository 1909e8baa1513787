import { type ReactNode, useState } from "react";
import { Json, Plain, Quoted } from "../content/quoted.tsx";
import { asList, asRecord, asText, asTexts, type Loose } from "../content/shapes.ts";
import { visible } from "../content/visible.ts";
import { Chips, counted } from "../ui/names.tsx";
import { Facts } from "../ui/page.tsx";

/** An Agent Card. Every word of it is the agent's own, so it is all quoted, and its URLs stay text. */

const SHOWN_AT_FIRST = 12;
const CAPABILITIES = {
  streaming: "streaming",
  pushNotifications: "push notifications",
  extendedAgentCard: "extended card",
};
const SCHEMES: Record<string, string> = {
  apiKeySecurityScheme: "API key",
  httpAuthSecurityScheme: "HTTP authentication",
  oauth2SecurityScheme: "OAuth 2.0",
  openIdConnectSecurityScheme: "OpenID Connect",
  mtlsSecurityScheme: "mutual TLS",
};

const words = (value: unknown): string => visible(asText(value));
const records = (value: unknown): Loose[] => asList(value).map(asRecord);
const chips = (names: string[]): ReactNode => names.length > 0 && <Chips of={names} />;
const lines = (texts: string[]): ReactNode =>
  texts.length > 0 && [...new Set(texts)].map((text) => <Plain key={text} text={text} />);

export function About({ card, more }: { card: Loose; more?: Record<string, ReactNode> }): ReactNode {
  const { organization, url } = asRecord(card.provider);
  return (
    <Quoted caption="What the agent says of itself">
      <b>{words(card.name)}</b>
      <Plain text={asText(card.description)} />
      <Facts
        of={{
          Version: words(card.version),
          Provider: [organization, url].map(words).filter(Boolean).join(" · "),
          Documentation: words(card.documentationUrl),
          ...more,
        }}
      />
    </Quoted>
  );
}

function Skill({ skill }: { skill: Loose }): ReactNode {
  return (
    <Quoted>
      <div className="row">
        <b>{words(skill.name)}</b>
        <Chips of={[asText(skill.id)]} />
      </div>
      <Plain text={asText(skill.description)} />
      <Facts
        of={{
          Tags: asTexts(skill.tags).map(visible).join(", "),
          Examples: lines(asTexts(skill.examples)),
          Takes: chips(asTexts(skill.inputModes)),
          Gives: chips(asTexts(skill.outputModes)),
        }}
      />
    </Quoted>
  );
}

function Skills({ card }: { card: Loose }): ReactNode {
  const [all, setAll] = useState(false);
  const skills = records(card.skills);
  if (skills.length === 0) return <p className="soft">The card lists no skills.</p>;
  return (
    <>
      {skills.slice(0, all ? undefined : SHOWN_AT_FIRST).map((skill, index) => (
        <Skill key={index} skill={skill} />
      ))}
      {skills.length > SHOWN_AT_FIRST && (
        <button type="button" className="button more" onClick={() => setAll(!all)}>
          {all ? "Show fewer" : `Show all ${counted(skills.length, "skill")}`}
        </button>
      )}
    </>
  );
}

export const interfacesOf = (card: Loose): ReactNode =>
  lines(
    records(card.supportedInterfaces).map(
      ({ protocolBinding, protocolVersion, url }) =>
        `${asText(protocolBinding)} ${asText(protocolVersion)} at ${asText(url)}`,
    ),
  );

function Connection({ card }: { card: Loose }): ReactNode {
  const capabilities = asRecord(card.capabilities);
  const able = Object.entries(CAPABILITIES).flatMap(([key, name]) => (capabilities[key] === true ? [name] : []));
  const schemes = Object.entries(asRecord(card.securitySchemes)).map(([name, scheme]) => {
    const kind = Object.entries(SCHEMES).find(([key]) => key in asRecord(scheme));
    return `${name}: ${kind?.[1] ?? "of an unknown kind"}`;
  });
  const required = records(card.securityRequirements).map(
    ({ schemes }) => Object.keys(asRecord(schemes)).join(" and ") || "nothing",
  );
  const extensions = records(capabilities.extensions).map(
    ({ uri, required }) => asText(uri) + (required ? " (required)" : ""),
  );
  return (
    <Quoted>
      <Facts
        of={{
          Interfaces: interfacesOf(card),
          Security: lines(schemes) || "none declared",
          Requires: visible(required.join(", or ")),
          Capabilities: able.join(", ") || "none declared",
          Extensions: lines(extensions),
          Takes: chips(asTexts(card.defaultInputModes)),
          Gives: chips(asTexts(card.defaultOutputModes)),
        }}
      />
    </Quoted>
  );
}

export function CardJson({ card }: { card: Loose }): ReactNode {
  const [open, setOpen] = useState(false);
  return (
    <details onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>The card as JSON, as the hub reads it</summary>
      {open && (
        <Quoted>
          <Json value={card} />
        </Quoted>
      )}
    </details>
  );
}

export function Card({ card }: { card: Loose }): ReactNode {
  return (
    <>
      <About card={card} />
      <h3>Skills</h3>
      <Skills card={card} />
      <h3>Interfaces and security</h3>
      <Connection card={card} />
      <CardJson card={card} />
    </>
  );
}
