import { randomBytes } from "node:crypto";
import { copyFile, mkdir, rename, rm, writeFile } from "node:fs/promises";
import { devNull, tmpdir } from "node:os";
import { join } from "node:path";
import { git, gitBytes, UNCONFIGURED } from "./git.ts";
import { addBranch, type Repository } from "./repository.ts";

/** Files go in and out byte for byte, and no `.gitattributes` can keep a text out of the diff. */
const ATTRIBUTES = "* -text -filter -ident !working-tree-encoding !diff\n";

export const removeFolder = (folder: string): Promise<void> =>
  rm(folder, { recursive: true, force: true, maxRetries: 5 });

/**
 * One run's files. Its worktrees borrow the user's objects, but each has a git directory of its own: in one that
 * `git worktree` made, an agent's `git commit` would run the user's hooks, and its `git stash` would be the user's.
 * Snapshots go to yet another git directory, so it does not matter what the agent has committed, staged or configured.
 */
export class Workspace {
  readonly id = randomBytes(4).toString("hex");
  readonly folder: string;
  /** The implementer's worktree. */
  readonly worktree: string;
  readonly branch: string;
  readonly base: string;
  readonly #repository: Repository;
  readonly #store: string;
  #checkouts = 0;
  #started = false;
  #delivery: Promise<void> | undefined;
  #closed: Promise<string | undefined> | undefined;

  constructor(repository: Repository, base: string, parent: string, request: string) {
    const words = request.toLowerCase().match(/[a-z0-9]{1,16}/g) ?? [];
    this.branch = `legate-${[...words.slice(0, 5), this.id].join("-")}`;
    this.folder = join(parent, this.id);
    this.worktree = join(this.folder, "worktree");
    this.base = base;
    this.#store = join(this.folder, "snapshots");
    this.#repository = repository;
  }

  async open(): Promise<void> {
    await this.#init(this.#store, join(this.#repository.gitDir, "objects"));
    await this.#checkOut(this.worktree, this.base);
    this.#started = true;
  }

  /** Gives `use` a worktree with `tree` staged on the base. Whatever it leaves there is thrown away. */
  async inCopy<Result>(tree: string, use: (folder: string) => Promise<Result>): Promise<Result> {
    const folder = join(this.folder, `copy-${++this.#checkouts}`);
    await this.#checkOut(folder, tree);
    // What cannot be removed yet goes with the run's folder.
    return use(folder).finally(() => removeFolder(folder).catch(() => {}));
  }

  /** The tree of the implementer's files as they are now, less new files that git ignores. */
  async snapshot(index: string = "index"): Promise<string> {
    const env = {
      ...UNCONFIGURED,
      GIT_DIR: join(this.#store, ".git"),
      GIT_WORK_TREE: this.worktree,
      GIT_INDEX_FILE: join(this.#store, index),
    };
    await git(this.worktree, ["read-tree", "--reset", this.base], { env });
    await git(this.worktree, ["add", "--all"], { env });
    return git(this.worktree, ["write-tree"], { env });
  }

  diff(tree: string, ...options: string[]): Promise<Buffer> {
    const args = ["diff-tree", "-r", "--find-renames", ...options, this.base, tree];
    return gitBytes(this.#store, args, { env: UNCONFIGURED });
  }

  /** Folders that `tree` has as new submodules, though it declares none. Their files are not in the tree. */
  async nestedRepositories(tree: string): Promise<string[]> {
    const changes = (await this.diff(tree, "--raw")).toString();
    if (/\t\.gitmodules\n/.test(changes)) return [];
    return [...changes.matchAll(/^:(?!160000)\d+ 160000 [^\t]*\t(.*)$/gm)].map(([, path]) => path as string);
  }

  commit(tree: string, message: string): Promise<string> {
    return git(this.#store, ["commit-tree", "-p", this.base, tree], { env: UNCONFIGURED, input: `${message}\n` });
  }

  /** Puts the commit on the run's branch in the user's repository. */
  async deliver(commit: string): Promise<void> {
    const options = { env: UNCONFIGURED, input: `${commit}\n^${this.base}\n` };
    const pack = await gitBytes(this.#store, ["pack-objects", "--revs", "--stdout", "-q"], options);
    if (this.#closed) throw new Error("the run is over");
    this.#delivery = addBranch(this.#repository, this.branch, commit, pack);
    await this.#delivery;
  }

  /** Removes the run's files. If there was work and it was not delivered, gives the path at which it is kept. */
  close(): Promise<string | undefined> {
    this.#closed ??= (async () => {
      const delivered = await this.#delivery?.then(
        () => true,
        () => false,
      );
      const kept = this.#started && !delivered ? await this.#keep() : undefined;
      await removeFolder(this.folder).catch(() => {});
      return kept;
    })();
    return this.#closed;
  }

  async #keep(): Promise<string | undefined> {
    const path = join(tmpdir(), this.branch);
    const patch = await this.#patch().catch(() => undefined);
    if (patch?.length === 0) return undefined;
    if (patch) {
      await writeFile(`${path}.patch`, patch, { mode: 0o600, flag: "wx" });
      return `${path}.patch`;
    }
    await mkdir(path, { mode: 0o700 });
    await rename(this.worktree, join(path, "files"));
    await removeFolder(join(path, "files", ".git"));
    return join(path, "files");
  }

  /** Gives none if a patch cannot hold all the work. */
  async #patch(): Promise<Buffer | undefined> {
    const tree = await this.snapshot("last-index");
    return (await this.nestedRepositories(tree)).length > 0 ? undefined : this.diff(tree, "--patch", "--binary");
  }

  async #init(folder: string, borrowed: string): Promise<void> {
    const { gitDir, objectFormat, author, excludesFile } = this.#repository;
    const run = (...args: string[]): Promise<string> => git(folder, args, { env: UNCONFIGURED });
    await mkdir(join(folder, ".git", "info"), { recursive: true });
    await run("init", "--template=", `--object-format=${objectFormat}`, `--initial-branch=${this.branch}`);
    await writeFile(join(folder, ".git/objects/info/alternates"), `${borrowed}\n`);
    await writeFile(join(folder, ".git/info/attributes"), ATTRIBUTES);
    for (const file of ["shallow", "info/exclude"])
      await copyFile(join(gitDir, file), join(folder, ".git", file)).catch(({ code, message }) => {
        if (code !== "ENOENT") throw new Error(message);
      });
    const settings = {
      "user.name": author.name,
      "user.email": author.email,
      "core.hooksPath": devNull,
      "core.excludesFile": excludesFile,
    };
    for (const [name, value] of Object.entries(settings)) if (value) await run("config", name, value);
  }

  async #checkOut(folder: string, tree: string): Promise<void> {
    if (this.#closed) throw new Error("the run is over");
    await this.#init(folder, join(this.#store, ".git", "objects"));
    await git(folder, ["update-ref", "HEAD", this.base], { env: UNCONFIGURED });
    await git(folder, ["read-tree", "--reset", "-u", tree], { env: UNCONFIGURED });
  }
}
