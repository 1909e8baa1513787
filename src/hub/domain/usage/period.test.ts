import { expect, test } from "vitest";
import { readPeriod } from "./period.ts";

const NOW = Date.parse("2026-12-15T10:20:00Z");
const hours = (given, now = NOW) =>
  Object.values(readPeriod(given, now)).map((at) => new Date(at).toISOString().replace(":00:00.000Z", ""));

test.each([
  [{}, "2026-11-15T10", "2026-12-15T11"],
  [{ since: "7d", until: "12h" }, "2026-12-08T10", "2026-12-14T23"],
  [{ since: "2w", until: "today" }, "2026-12-01T10", "2026-12-15T00"],
  [{ since: "month", until: "now" }, "2026-12-01T00", "2026-12-15T11"],
  [{ since: "2026-11", until: "2026-12-01" }, "2026-11-01T00", "2026-12-01T00"],
  [{ until: "2026-07-01" }, "2026-06-01T00", "2026-07-01T00"],
  [{ since: "2026-12-01T00:00+05:30", until: "2026-12-01T09:00:00.001Z" }, "2026-11-30T18", "2026-12-01T10"],
])("%j is from %s until %s", (given, since, until) => {
  expect(hours(given)).toEqual([since, until]);
});

test("a period that ends now holds what happened in this millisecond", () => {
  expect(hours({ since: "today" }, Date.parse("2026-12-15"))).toEqual(["2026-12-15T00", "2026-12-15T01"]);
});

test.each([
  ...["", "7", "-7d", "3m", "2026-02-30", "2026-13", "12/01/2026", "2026-12-01T09:00"].map((since) => [
    { since },
    "since must be a time ago",
  ]),
  [{ until: "soon" }, "until must be a time ago"],
  [{ since: "99999w" }, "before 1970"],
  [{ since: "2026-12-01", until: "2026-12-01" }, "for one day give the next day"],
  [{ since: "2027-01-01" }, "must be before until"],
  [{ since: "3661d" }, "at most 3660 days"],
  [{ since: "1000h", interval: "hour" }, "has 1001 hours"],
])("%j is refused", (given, cause) => {
  expect(() => readPeriod(given, NOW)).toThrow(cause);
});
