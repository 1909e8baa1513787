import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { tempFolder } from "./databases.ts";

/** A P-256 certificate and its key in PEM, by default good for a day. It is self-signed, and so an authority, unless `issuer` is given. */
export function certificateFor(subject, { issuer, names = "IP:127.0.0.1,DNS:localhost", usage, days = 1 } = {}) {
  const cwd = tempFolder();
  const args = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert".split(" ");
  args.push("-days", `${days}`, "-subj", subject, "-addext", `subjectAltName=${names}`);
  if (usage) args.push("-addext", `extendedKeyUsage=${usage}`);
  if (issuer) {
    for (const part of ["cert", "key"]) writeFileSync(join(cwd, `issuer-${part}`), issuer[part]);
    args.push("-CA", "issuer-cert", "-CAkey", "issuer-key", "-addext", "basicConstraints=CA:FALSE");
  }
  execFileSync("openssl", args, { cwd, stdio: "ignore" });
  return { cert: readFileSync(join(cwd, "cert"), "utf8"), key: readFileSync(join(cwd, "key"), "utf8") };
}
