import type { ListTasksRequest, TaskPage } from "../../a2a/model.ts";
import { DEFAULT_PAGE_SIZE, readPageToken, type TaskCursor, writePageToken } from "../../a2a/task-rules.ts";
import type { Run } from "./run.ts";

export function listPage(runs: Run[], request: ListTasksRequest): TaskPage {
  const { contextId, status, pageSize = DEFAULT_PAGE_SIZE, historyLength, includeArtifacts = false } = request;
  const since = Date.parse(request.statusTimestampAfter ?? "1970");
  const cursor = readPageToken(request.pageToken);
  const order = (a: TaskCursor, b: TaskCursor): number =>
    b.updatedAt - a.updatedAt || (a.id < b.id ? 1 : a.id > b.id ? -1 : 0);
  const matching = runs
    .map(({ log }) => ({ log, id: log.id, updatedAt: Date.parse(log.fold.status.timestamp as string) }))
    .filter(
      ({ log, updatedAt }) =>
        (contextId ?? log.contextId) === log.contextId && (status ?? log.state) === log.state && updatedAt >= since,
    )
    .sort(order);
  const rest = cursor ? matching.filter((task) => order(cursor, task) < 0) : matching;
  const page = rest.slice(0, pageSize);
  return {
    tasks: page.map(({ log }) => log.fold.view({ historyLength, artifacts: includeArtifacts })),
    nextPageToken: rest.length > pageSize ? writePageToken(page.at(-1) as TaskCursor) : "",
    pageSize,
    totalSize: matching.length,
  };
}
