import type { Result, Summary } from "./compare.ts";
import { whole } from "./figures.ts";

export function describe({ name, unit, ratio, target, aim, detail }: Result): string {
  const line = ({ label, rate, min, max, cpuUs, generatorLoad, wrong }: Summary): string =>
    [
      `  ${label}: ${whole(rate)} ${unit} (${whole(min)} to ${whole(max)})`,
      `${cpuUs < 100 ? cpuUs.toFixed(1) : whole(cpuUs)} µs of CPU each`,
      ...(generatorLoad === null ? [] : [`generator at ${whole(100 * generatorLoad)}% of a core`]),
      `${whole(wrong)} wrong`,
    ].join(", ");
  return [
    `${name}: ${ratio}× the peer${target ? ` (target ${target}×${aim ? `, aim ${aim}×` : ""})` : ""}`,
    line(detail.ours),
    line(detail.peer),
  ].join("\n");
}
