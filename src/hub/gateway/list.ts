import type { ListTasksRequest, Task, TaskPage } from "../../a2a/model.ts";
import { DEFAULT_PAGE_SIZE, readPageToken, writePageToken } from "../../a2a/task-rules.ts";
import type { Sql } from "../store/index.ts";
import { foldOf } from "./events.ts";
import { type Account, countTasks, tasksOf } from "./tasks.ts";

/** A page ends early once its tasks hold this much. */
const PAGE_BYTES = 16 * 1024 * 1024;

export async function listTasks(sql: Sql, account: Account, request: ListTasksRequest): Promise<TaskPage> {
  const {
    contextId,
    status,
    statusTimestampAfter,
    pageSize = DEFAULT_PAGE_SIZE,
    historyLength,
    includeArtifacts = false,
  } = request;
  const all = tasksOf(account);
  let matching = all;
  if (contextId !== undefined) matching = matching.where("context_id", "=", contextId);
  if (status !== undefined) matching = matching.where("state", "=", status);
  if (statusTimestampAfter !== undefined)
    matching = matching.where("updated_at", ">=", Date.parse(statusTimestampAfter));

  const cursor = readPageToken(request.pageToken);
  const rest = cursor
    ? matching.where(({ eb, refTuple, tuple }) =>
        eb(refTuple("updated_at", "id"), "<", tuple(cursor.updatedAt, cursor.id)),
      )
    : matching;
  const rows = await sql.all(
    rest
      .select(["id", "updated_at", "last_event", "bytes"])
      .orderBy("updated_at", "desc")
      .orderBy("id", "desc")
      .limit(pageSize + 1),
  );
  const total =
    matching === all
      ? await countTasks(sql, account)
      : (await sql.one(matching.select(({ fn }) => fn.countAll<number>().as("count"))))?.count;

  const tasks: Task[] = [];
  let bytes = 0;
  for (const row of rows.slice(0, pageSize)) {
    if (bytes > PAGE_BYTES) break;
    bytes += row.bytes;
    tasks.push((await foldOf(sql, row.id, row.last_event)).view({ historyLength, artifacts: includeArtifacts }));
  }
  const last = rows.length > tasks.length ? rows[tasks.length - 1] : undefined;
  return {
    tasks,
    nextPageToken: last ? writePageToken({ updatedAt: last.updated_at, id: last.id }) : "",
    pageSize,
    totalSize: total ?? 0,
  };
}
