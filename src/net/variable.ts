/** An environment variable, less the carriage return that a shell leaves on it when it reads a file saved with CRLF. */
export function variable(name: string, env: Record<string, string | undefined> = process.env): string | undefined {
  return env[name]?.replace(/\r$/, "");
}
