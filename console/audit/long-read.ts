import { useMutation } from "@tanstack/react-query";
import { useEffect, useRef, useState } from "react";

export type LongRead<Result> = ReturnType<typeof useLongRead<Result>>;

/** A pass over many entries, with its `count` so far. It stops when asked to, or when its view goes. */
export function useLongRead<Result>(read: (signal: AbortSignal, progress: (count: number) => void) => Promise<Result>) {
  const [count, setCount] = useState(0);
  const running = useRef<AbortController>(null);
  useEffect(() => () => running.current?.abort(), []);
  const pass = useMutation({
    mutationFn() {
      setCount(0);
      running.current = new AbortController();
      return read(running.current.signal, setCount);
    },
  });
  function stop(): void {
    running.current?.abort();
    pass.reset();
  }
  return { ...pass, count, stop };
}
