/** A benchmark whose figure is a cost, so that lower is better: a time or a size. */
export interface Gauge {
  name: string;
  unit: string;
  /** The ratio that is not to be passed. */
  atMost: number;
  measure(quick: boolean): Promise<{ ours: number; peer: number; detail: string[] }>;
}

export const whole = (value: number): string => Math.round(value).toLocaleString("en-US");

export async function times(count: number, atOnce: number, step: (nth: number) => Promise<unknown>): Promise<void> {
  let next = 0;
  const worker = async (): Promise<void> => {
    while (next < count) await step(++next);
  };
  await Promise.all(Array.from({ length: atOnce }, worker));
}
