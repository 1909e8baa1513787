import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";
import { freePort } from "../../tests/support/ports.ts";

const HOST = "127.0.0.1";

/**
 * A TCP proxy on loopback whose connections can be cut. Over several ports it is a plain balancer: each connection
 * goes to the next in turn, or to the one after if that refuses.
 */
export class Wire {
  readonly port: number;
  /** A planted fault: all that is sent is also sent on a second connection, whose answer is dropped. */
  repeats = false;
  readonly #targets: number[];
  readonly #server = createServer({ noDelay: true }, (near) => this.#accept(near));
  readonly #sockets = new Set<Socket>();
  readonly #joined = new Map<Socket, number>();
  #turn = 0;

  private constructor(port: number, targets: number[]) {
    this.port = port;
    this.#targets = targets;
  }

  static async to(...targets: number[]): Promise<Wire> {
    const wire = new Wire(await freePort(), targets);
    await once(wire.#server.listen(wire.port, HOST), "listening");
    return wire;
  }

  get url(): string {
    return `http://${HOST}:${this.port}`;
  }

  /** How many connections are open to one port. */
  openTo(target: number): number {
    return [...this.#joined.values()].filter((port) => port === target).length;
  }

  /** Drops every connection, with whatever is on its way. Returns how many there were. */
  cut(): number {
    const open = this.#joined.size;
    for (const socket of this.#sockets) socket.destroy();
    return open;
  }

  close(): void {
    this.#server.close();
    this.cut();
  }

  #own(socket: Socket): Socket {
    this.#sockets.add(socket);
    return socket
      .on("error", () => {})
      .once("close", () => {
        this.#sockets.delete(socket);
        this.#joined.delete(socket);
      });
  }

  #accept(near: Socket): void {
    const first = this.#turn++ % this.#targets.length;
    this.#dial(this.#own(near), [...this.#targets.slice(first), ...this.#targets.slice(0, first)]);
  }

  #dial(near: Socket, [port, ...others]: number[]): void {
    if (port === undefined) return void near.destroy();
    const far = this.#own(connect({ host: HOST, port, noDelay: true }));
    const tryNext = (): void => this.#dial(near, others);
    far.once("close", tryNext).once("connect", () => {
      far.off("close", tryNext);
      if (near.destroyed) return void far.destroy();
      this.#joined.set(far, port);
      near.pipe(far).pipe(near);
      near.once("close", () => far.destroySoon());
      far.once("close", () => near.destroySoon());
      if (this.repeats) near.pipe(this.#own(connect(port, HOST)).resume());
    });
  }
}
