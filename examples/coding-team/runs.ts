import { quoted } from "../stage/perform.ts";
import { commitAt, type Repository } from "./repository.ts";
import { Workspace } from "./workspace.ts";

interface Options {
  repository: Repository;
  base: string;
  /** Where the runs' folders go. */
  folder: string;
  alert(text: string): void;
}

/** The runs that are under way. However one ends, its files go, and work that was not delivered is kept. */
export class Runs {
  /** The paths at which work has been kept. */
  readonly kept: string[] = [];
  readonly #options: Options;
  readonly #open = new Map<Workspace, { room: string }>();

  constructor(options: Options) {
    this.#options = options;
  }

  async run<Result>(room: string, request: string, work: (workspace: Workspace) => Promise<Result>): Promise<Result> {
    const { repository, base, folder } = this.#options;
    const workspace = new Workspace(repository, await commitAt(repository, base), folder, request);
    this.#open.set(workspace, { room });
    try {
      await workspace.open();
      return await work(workspace);
    } finally {
      await this.#close(workspace);
    }
  }

  workspaceOf(branch: string): Workspace {
    const workspace = [...this.#open.keys()].find((open) => open.branch === branch);
    if (!workspace) throw new Error(`the run of ${branch} is over`);
    return workspace;
  }

  /** Ends the runs in one room, or all. */
  async close(room?: string): Promise<void> {
    const chosen = [...this.#open].filter(([, run]) => room === undefined || run.room === room);
    await Promise.all(chosen.map(([workspace]) => this.#close(workspace)));
  }

  async #close(workspace: Workspace): Promise<void> {
    const { alert } = this.#options;
    const kept = await workspace.close().catch(({ message }: Error) => void alert(`The work is lost: ${message}`));
    if (this.#open.delete(workspace) && kept) {
      this.kept.push(kept);
      const how = kept.endsWith(".patch") ? `on ${workspace.base.slice(0, 12)}, run git apply` : "its files are in";
      alert(`No branch was made. To take up the work, ${how} ${quoted(kept)}`);
    }
  }
}
