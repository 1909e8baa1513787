import { AsyncLocalStorage } from "node:async_hooks";
import {
  type Attributes,
  context,
  isSpanContextValid,
  ROOT_CONTEXT,
  type Span,
  type SpanContext,
  type SpanKind,
  SpanStatusCode,
  trace,
} from "@opentelemetry/api";
import { headersOf, readTrace } from "../net/trace-context.ts";

/** The library's spans go to the program's OpenTelemetry SDK. With none, a trace that comes in is still passed on. */

/** Used only where the program has no context manager, and only once a trace has come. */
const carried = new AsyncLocalStorage<SpanContext>();

export function currentTrace(): SpanContext | undefined {
  const active = trace.getSpanContext(context.active());
  return active && isSpanContextValid(active) ? active : carried.getStore();
}

export const traceHeaders = (): Record<string, string> | undefined => headersOf(currentTrace());

/** The trace that a request belongs to. If a caller has dropped the header, its token still names the trace. */
export function traceOf(
  headers: Record<string, unknown>,
  claims: { traceparent?: string } | undefined,
): SpanContext | undefined {
  const given = readTrace(headers.traceparent, headers.tracestate) ?? readTrace(claims?.traceparent);
  if (!given) return undefined;
  // The program's HTTP instrumentation may have opened a span for the request.
  const own = currentTrace();
  return own?.traceId === given.traceId ? own : given;
}

export function startSpan(name: string, kind: SpanKind, parent: SpanContext | undefined, attributes: Attributes): Span {
  const above = parent ? trace.setSpanContext(ROOT_CONTEXT, parent) : ROOT_CONTEXT;
  return trace.getTracer("legate").startSpan(name, { kind, attributes }, above);
}

/** What `work` calls is traced below `span`. */
export function within<T>(span: Span | undefined, work: () => T): T {
  if (!span || !isSpanContextValid(span.spanContext())) return work();
  const inner = trace.setSpan(context.active(), span);
  return context.with(inner, () => (context.active() === inner ? work() : carried.run(span.spanContext(), work)));
}

/** Ends the span with the work. An error's text may be a user's, so the span says only that there was one. */
export async function spanning<T>(span: Span, work: () => Promise<T>): Promise<T> {
  try {
    return await within(span, work);
  } catch (error) {
    span.setStatus({ code: SpanStatusCode.ERROR });
    throw error;
  } finally {
    span.end();
  }
}
