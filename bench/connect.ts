import { cheapAgent, sends } from "./harness/a2a.ts";
import type { Benchmark } from "./harness/compare.ts";
import { serveHub } from "./harness/hub.ts";

/** One hub and one agent, which is registered twice. The connector's CPU is charged along with the hub's. */
export const connect: Benchmark = {
  name: "connect",
  unit: "tasks/s",
  target: 0.8,
  async setUp(stage) {
    const agent = await cheapAgent(stage, false);
    const hub = await serveHub(stage, agent.url);
    const connector = await hub.connect(agent.url);
    const headers = { authorization: `Bearer ${await hub.loginToken()}` };
    const at = (id: string): string => `${hub.url}/agents/${id}/`;
    return {
      ours: sends({ label: "through legate connect", url: at("connected"), headers, servers: [hub, connector] }),
      peer: sends({ label: "the same agent by HTTP", url: at("specialist"), headers, servers: [hub] }),
    };
  },
};
