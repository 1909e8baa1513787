import { headerOf } from "../../net/http.ts";
import type { Call } from "../operations.ts";

/** Service parameters (§3.2.6): HTTP headers, or gRPC metadata. */

export function extensionsIn(headers: Record<string, string | string[] | undefined>): string[] {
  const listed = headerOf(headers, "a2a-extensions") ?? headerOf(headers, "x-a2a-extensions");
  return (
    listed
      ?.split(",")
      .map((uri) => uri.trim())
      .filter((uri) => uri !== "") ?? []
  );
}

/** The version that an `A2A-Version` names, if it is served. A patch number is not considered (§3.6). */
export function versionNamed(value: string): Call["version"] | undefined {
  return /^(1\.0|0\.3)(\.\d+)?$/.exec(value)?.[1] as Call["version"] | undefined;
}

/** Whether a request comes from Go's HTTP client, as those of the Go SDK do. */
export const isGoClient = (headers: { "user-agent"?: string }): boolean =>
  headers["user-agent"]?.startsWith("Go-http-client/") === true;

/** Whether a request comes from httpx, as those of the Python SDK do. By default it gives up after 5 s of silence. */
export const isHttpx = (headers: { "user-agent"?: string }): boolean =>
  headers["user-agent"]?.startsWith("python-httpx/") === true;

/** How a client writes over REST in 0.3, if its `User-Agent` tells. The Java SDK's is that of Java's HTTP client. */
export function restFormOf(headers: { "user-agent"?: string }): "proto" | "double-encoded" | undefined {
  const client = headers["user-agent"] ?? "";
  if (isHttpx(headers) || client.startsWith("Java-http-client/")) return "double-encoded";
  return /^(node$|undici$|Mozilla\/)/.test(client) ? "proto" : undefined;
}
