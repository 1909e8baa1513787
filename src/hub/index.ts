export type { Reloaded } from "./maintenance/reload.ts";
export { loadConfig } from "./platform/config/file.ts";
export { ConfigError, type HubConfig } from "./platform/config/schema.ts";
export { type Hub, startHub } from "./server.ts";
