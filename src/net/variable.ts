/**
 * An environment variable, also from a file that was saved on Windows: a shell leaves the carriage return on each
 * value, and Node's --env-file leaves the byte order mark on the first name.
 */
export function variable(name: string, env: Record<string, string | undefined> = process.env): string | undefined {
  return (env[name] ?? env[`\ufeff${name}`])?.replace(/\r$/, "");
}
