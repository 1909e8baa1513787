export { ConfigError, type HubConfig } from "./config.ts";
export { loadConfig } from "./config-file.ts";
export { type Hub, startHub } from "./server.ts";
