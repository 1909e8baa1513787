import { once } from "node:events";
import { connect, createServer } from "node:net";
import { expect } from "vitest";
import { Forwarder } from "../../src/sdk/connector/forward.ts";
import { stayConnected } from "../../src/sdk/connector/index.ts";
import { HubLink } from "../../src/sdk/hub-link.ts";
import { caller } from "../gateway/caller.ts";
import { eventually } from "../support/eventually.ts";
import { closeAfter, testHub } from "../support/hub.ts";

/** A hub whose agents, given by id with their settings, all dial in. */
export async function hubFor(agents, settings = {}) {
  const hub = await testHub({
    agents: Object.entries(agents).map(([id, more]) => ({ id, connect: true, scope: ["security-scan:*"], ...more })),
    ...settings,
  });
  const [user, lead] = [await hub.login("user"), await hub.login("lead")];
  const admin = (method, path, body?) => hub.api(lead, method, path, body);
  const listing = async (id) => (await admin("GET", `agents/${id}`)).body;
  return Object.assign(hub, {
    admin,
    listing,
    to: (id) => caller(hub, id, user),
    untilReplicas: (id, count) =>
      eventually(async () => expect((await listing(id)).presence.replicas).toHaveLength(count)),
    entriesAbout: async (id, type) =>
      (await hub.entries()).filter((entry) => entry.target === id && entry.type === type),
  });
}

/** A connector in this process, once it has had its first try. `ended` gives the error that stopped it, if any. */
export async function connector(credentials, url, { replica = "one", unaskedMs = 0, ...agent } = {}) {
  const [stop, events] = [new AbortController(), []];
  let ended = Promise.resolve(undefined);
  await new Promise((resolve) => {
    const report = (event) => resolve(events.push(event));
    const backend = new Forwarder({ url, ...agent });
    const options = { link: new HubLink(credentials), backend, replica, unaskedMs, report };
    ended = stayConnected({ ...options, signal: stop.signal }).catch((error) => error);
    ended.then(resolve);
  });
  return closeAfter({ events, ended, close: () => stop.abort() ?? ended });
}

/** A TCP relay on loopback to a URL's port, which can lose its connections, or go silent on them. */
export async function wireTo(url) {
  const pairs = new Set();
  let refusesUntil = 0;
  const server = createServer((near) => {
    if (Date.now() < refusesUntil) return near.destroy();
    const far = connect(Number(new URL(url).port), "127.0.0.1");
    const pair = [near, far];
    pairs.add(pair);
    near.pipe(far).pipe(near);
    near.on("error", () => {});
    far.on("error", () => near.destroy());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const each = (act) => {
    for (const pair of pairs) for (const socket of pair) act(socket);
  };
  const cut = () => each((socket) => socket.destroy());
  return closeAfter({
    url: `http://127.0.0.1:${server.address().port}`,
    cut,
    refuseFor(ms) {
      refusesUntil = Date.now() + ms;
      cut();
    },
    leadTo(other) {
      url = other;
    },
    silence: () => each((socket) => socket.unpipe().pause()),
    close: () => server.close() && cut(),
  });
}
