import { headerOf } from "../../net/http.ts";
import type { RestForm } from "../legacy/shape.ts";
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

/** Whether a request comes from one of the two HTTP clients that the Java SDK uses. */
export const isJavaClient = (headers: { "user-agent"?: string }): boolean =>
  /^(Java-http-client|Vert\.x-WebClient)\//.test(headers["user-agent"] ?? "");

/** How a client writes over REST in 0.3, if its `User-Agent` tells. */
export function restFormOf(headers: { "user-agent"?: string }): RestForm | undefined {
  if (isHttpx(headers)) return "python";
  if (isJavaClient(headers)) return "java";
  return /^(node$|undici$|Mozilla\/)/.test(headers["user-agent"] ?? "") ? "proto" : undefined;
}
