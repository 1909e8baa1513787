/** Takes `count` steps, `atOnce` of them at a time. */
export async function times(count: number, atOnce: number, step: (nth: number) => Promise<unknown>): Promise<void> {
  let next = 0;
  const worker = async (): Promise<void> => {
    while (next < count) await step(++next);
  };
  await Promise.all(Array.from({ length: atOnce }, worker));
}
