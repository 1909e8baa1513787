import type { Login } from "./stage.ts";

/** A path below /api/v1/. With a body it is a POST. */
export type Api = <Reply>(path: string, body?: object) => Promise<Reply>;

async function ask(url: string, init: RequestInit): Promise<Response> {
  const response = await fetch(url, init);
  if (!response.ok) throw new Error(`the hub answered HTTP ${response.status} at ${url}: ${await response.text()}`);
  return response;
}

/** Like `apiAs`, for a reply that is not JSON. */
export function requestAs({ hub, id, secret }: Login): (path: string, body?: object) => Promise<Response> {
  const form = new URLSearchParams({ grant_type: "client_credentials", client_id: id, client_secret: secret });
  let [token, renewAt] = ["", 0];
  return async (path, body) => {
    if (Date.now() >= renewAt) {
      const response = await ask(`${hub}/token`, { method: "POST", body: form });
      const reply = (await response.json()) as { access_token: string; expires_in: number };
      [token, renewAt] = [reply.access_token, Date.now() + (reply.expires_in * 1000) / 2];
    }
    const headers = { authorization: `Bearer ${token}`, ...(body && { "content-type": "application/json" }) };
    return ask(`${hub}/api/v1/${path}`, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
  };
}

/** The hub's HTTP API, as one principal. */
export function apiAs(login: Login): Api {
  const request = requestAs(login);
  return async <Reply>(path: string, body?: object) => (await (await request(path, body)).json()) as Reply;
}
