import { headerOf } from "../../net/http.ts";
import type { ClientForm } from "../legacy/shape.ts";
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

/** httpx puts the encodings that it accepts before its name, whatever that is. Most clients begin with their name. */
function mayBeHttpx(headers: Call["headers"]): boolean {
  const names = Object.keys(headers);
  const acceptsAlike = headerOf(headers, "accept-encoding")?.startsWith("gzip, deflate") === true;
  return acceptsAlike && names.indexOf("accept-encoding") < names.indexOf("user-agent");
}

/** How a client writes over REST in 0.3, as far as its headers tell. */
export function clientFormOf(headers: Call["headers"]): ClientForm {
  if (isHttpx(headers)) return "python";
  if (isJavaClient(headers)) return "java";
  if (/^(node$|undici$|Mozilla\/)/.test(headers["user-agent"] ?? "")) return "proto";
  return mayBeHttpx(headers) ? "renamed" : "unknown";
}
