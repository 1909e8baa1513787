import { execFileSync } from "node:child_process";
import { generateKeyPairSync } from "node:crypto";
import { renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { certificateFor } from "../../tests/support/certificates.ts";
import { tempFolder } from "../../tests/support/databases.ts";
import { followTls, followTlsFrom } from "./tls-files.ts";

const [first, second] = [certificateFor("/CN=first", { days: 3 }), certificateFor("/CN=second")];
const rsa = generateKeyPairSync("rsa", { modulusLength: 1024 }).privateKey.export({ format: "pem", type: "pkcs8" });
const START = { ...first, ca: first.cert };

beforeEach(() => void vi.useFakeTimers({ toFake: ["performance", "Date"] }));
afterEach(() => void vi.useRealTimers());

function following() {
  const folder = tempFolder();
  const at = (name) => join(folder, name);
  const write = (texts) => {
    for (const [name, text] of Object.entries(texts)) writeFileSync(at(name), text);
  };
  write(START);
  const log = { info: vi.fn(), warn: vi.fn() };
  const current = followTls({ cert: { file: at("cert") }, key: { file: at("key") }, ca: { file: at("ca") } }, log);
  return { at, write, log, later: () => vi.advanceTimersByTime(1_000) && current() };
}

test("a pair that is written a moment apart, in place or by a rename, is taken up once it is whole", () => {
  const { at, write, later, log } = following();
  const before = later();
  write({ cert: second.cert });
  expect(later()).toBe(before);
  write({ draft: second.key });
  renameSync(at("draft"), at("key"));
  expect(later()).toEqual({ ...second, ca: first.cert });
  expect(later()).toBe(later());
  expect(log.info).toHaveBeenCalledTimes(1);
});

test.each([
  [{ cert: "" }, "holds no certificate"],
  [{ cert: first.cert + second.cert.slice(0, 200) }, "cut off"],
  [{ key: first.key.slice(0, 100) }, "not a private key"],
  [{ key: second.key }, "not the certificate's"],
  [{ key: rsa }, "not the certificate's"],
  [{ ca: "" }, "holds no certificate"],
  [{ ca: second.cert + first.cert.slice(0, 200) }, "cut off"],
  [{ ca: "x".repeat(2 ** 20 + 1) }, "larger than"],
])("a bad file leaves the old settings, and its cause is told once (%#)", (texts, cause) => {
  const { at, write, later, log } = following();
  write(texts);
  expect([later(), later()]).toEqual([START, START]);
  expect(log.warn.mock.calls).toEqual([[expect.stringContaining(cause)]]);
  expect(log.warn.mock.calls[0][0]).toContain(at(Object.keys(texts)[0]));
  expect(log.warn.mock.calls[0][0]).not.toContain(first.key.split("\n")[1]);
});

test("a missing key holds up no change of the authorities, and a pipe is not waited for", () => {
  const { at, write, later, log } = following();
  rmSync(at("key"));
  write({ ca: second.cert });
  expect(later()).toEqual({ ...first, ca: second.cert });
  execFileSync("mkfifo", [at("key")]);
  expect(later().key).toBe(first.key);
  expect(log.warn.mock.calls.join()).toMatch(/no such file.*not a regular file/);
});

test("an expired certificate does not replace one that is in date", () => {
  const { write, later, log } = following();
  vi.advanceTimersByTime(2 * 86_400_000);
  write(second);
  expect(later()).toEqual(START);
  expect(log.warn).toHaveBeenCalledWith(expect.stringContaining("valid only from"));
});

test("bad files are an error at first, unless their text was read before", () => {
  const { at, log } = following();
  expect(() => followTls({ ca: { file: at("key") } }, log)).toThrow("holds no certificate");
  expect(followTlsFrom(START, { ca: at("elsewhere") }, log)()).toEqual(START);
  expect(log.warn).toHaveBeenCalledWith(expect.stringContaining("no such file"));
});
