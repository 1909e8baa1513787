import { startHub } from "legate/hub";
import { closeAfter } from "./closing.ts";
import { ENGINE, keyFor, migratedDatabase } from "./databases.ts";
import { freePort } from "./ports.ts";

export { closeAfter };

export const secretOf = (id) => `${id}-secret-0123456789`;

/** The cast of the reference flow, and a few bystanders. */
export const CAST = {
  users: [
    { id: "user", scope: ["security-scan:*", "notes:*"] },
    { id: "other", scope: ["security-scan:*", "notes:*"] },
    { id: "lead", groups: ["admin", "security"] },
  ],
  agents: [
    { id: "orchestrator", scope: ["security-scan:*", "notes:*"], delegatesTo: ["specialist"] },
    { id: "specialist", scope: ["security-scan:*"], delegatesTo: ["*"] },
    { id: "intern", scope: ["security-scan:*"] },
  ],
  resources: [
    { id: "repos", scope: ["security-scan:*"], acceptsHandoff: true },
    { id: "vault", scope: ["security-scan:*", "notes:*"] },
  ],
};

async function reply(response) {
  const text = await response.text();
  return { status: response.status, headers: response.headers, body: text ? JSON.parse(text) : undefined };
}

/** A real hub on loopback, with plain HTTP calls to it. Each principal's secret is `secretOf(id)`. */
export async function testHub({ engine = ENGINE, path = "", port = 0, ...overrides } = {}) {
  const url = `http://127.0.0.1:${port || (await freePort())}${path}`;
  // Many tests end with a call that is never answered.
  const shutdown = { timeout: "0s" };
  const database = overrides.database ?? (await migratedDatabase(engine));
  let settings = { url, database, log: "silent", shutdown, ...CAST, ...overrides };
  const withSecrets = (list, key) => list.map((principal) => ({ [key]: secretOf(principal.id), ...principal }));
  const start = (options?) =>
    startHub(
      {
        ...keyFor(settings.database),
        ...settings,
        users: withSecrets(settings.users, "apiKey"),
        agents: withSecrets(settings.agents, "secret"),
        resources: withSecrets(settings.resources, "secret"),
      },
      options,
    );
  let running = await start();

  const hub = {
    url,
    database: settings.database,
    close: () => running.close(),
    async restart(changes = {}, options?) {
      await running.close();
      settings = { ...settings, ...changes };
      running = await start(options);
    },
    /** The options by which a library part signs in as this principal. */
    as: (id) => ({ hub: url, id, secret: secretOf(id) }),
    /** Posts a form. `client` adds that principal's credentials to it. */
    async form(path, fields, { bearer, client } = {}) {
      const credentials = client && { client_id: client, client_secret: secretOf(client) };
      const given = Object.entries({ ...credentials, ...fields }).filter(([, value]) => value !== undefined);
      const headers = bearer ? { authorization: `Bearer ${bearer}` } : {};
      return reply(await fetch(url + path, { method: "POST", headers, body: new URLSearchParams(given) }));
    },
    async login(id) {
      return (await hub.form("/token", { grant_type: "client_credentials" }, { client: id })).body.access_token;
    },
    delegate: (bearer, to, { client, ...fields } = {}) =>
      hub.form("/token", { grant_type: "delegation", delegate_to: to, ...fields }, { bearer, client }),
    exchange: (token, { client, ...fields } = {}) =>
      hub.form(
        "/token",
        {
          grant_type: "urn:ietf:params:oauth:grant-type:token-exchange",
          subject_token: token,
          subject_token_type: "urn:ietf:params:oauth:token-type:access_token",
          ...fields,
        },
        { client },
      ),
    async api(token, method, path, body?) {
      const headers = {
        ...(token && { authorization: `Bearer ${token}` }),
        ...(body && { "content-type": "application/json" }),
      };
      return reply(await fetch(`${url}/api/v1/${path}`, { method, headers, body: body && JSON.stringify(body) }));
    },
    /** Every entry of a room, or of the journal, as the admin reads it. */
    async entries(room?) {
      const [admin, items] = [await hub.login("lead"), []];
      for (let cursor = "0"; cursor !== null; ) {
        const { body } = await hub.api(
          admin,
          "GET",
          `${room ? `rooms/${room}/` : ""}entries?limit=500&cursor=${cursor}`,
        );
        items.push(...body.items);
        cursor = body.next;
      }
      return items;
    },
  };
  return closeAfter(hub);
}
