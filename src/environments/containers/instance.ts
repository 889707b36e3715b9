import { randomBytes } from "node:crypto";
import { rmdirSync } from "node:fs";
import {
  link,
  mkdir,
  mkdtemp,
  readdir,
  readFile,
  realpath,
  rm,
  stat,
  utimes,
  writeFile,
} from "node:fs/promises";
import path from "node:path";
import { MINUTE } from "../../../client/durations.ts";
import { attempt } from "../../async/slices.ts";
import { ignore } from "../../async/waiting.ts";
import { messageOf } from "../../rpc/errors.ts";
import { removeTree } from "../run.ts";
import { Copies } from "./copies.ts";
import type { Engine } from "./engine.ts";

const GATEWAY_LABEL = "acp-gateway/gateway";
const INSTANCE_LABEL = "acp-gateway/instance";
const NAME_LABEL = "acp-gateway/environment";
const INSTANCE_ID = /^[\da-f]{8}$/;

const HEARTBEAT = 10_000;
/** Long enough for a node's clock to be a little off, or its engine to hang for a while. */
const DEAD_AFTER = 2 * MINUTE;

const instances = new Map<string, Instance>();

/**
 * This gateway process, among the others that use its data folder: a cluster's nodes, `check`, and those that were
 * killed. Each has a folder, which it touches while it lives, and labels its containers with that folder's name.
 */
export class Instance {
  readonly folder: string;
  readonly copies: Copies;
  /** The names of the containers that it still wants. */
  readonly wanted = new Set<string>();
  private readonly id = randomId(4);
  private readonly timer = setInterval(() => this.beat(), HEARTBEAT).unref();
  private sweeping?: Promise<void>;

  /** It outlives a reload, as its containers do. Throws if the engine cannot mount its folder. */
  static async of(dataDir: string, engine: Engine): Promise<Instance> {
    await mkdir(path.join(dataDir, "containers"), { recursive: true, mode: 0o700 });
    const root = await realpath(path.join(dataDir, "containers"));
    if (!engine.canMount(root))
      throw new Error(`Containers cannot be given dataDir, ${dataDir}. ${engine.mountAdvice}`);
    const gatewayId = await gatewayIdIn(root);
    const instance = instances.get(root) ?? new Instance(root, gatewayId, engine);
    instances.set(root, instance);
    await mkdir(instance.folder, { recursive: true });
    return instance;
  }

  private constructor(
    private readonly root: string,
    private readonly gatewayId: string,
    /** The one that is swept. */
    public engine: Engine,
  ) {
    this.folder = path.join(root, this.id);
    this.copies = new Copies(path.join(root, "copies"), () => this.makeTemp());
  }

  /** Its path is short, because agents put Unix sockets in it. */
  async makeTemp(): Promise<string> {
    // Another node removes the folder of one that was paused for long.
    await mkdir(this.folder, { recursive: true });
    return mkdtemp(`${this.folder}/`);
  }

  /** A name and labels for a new container. Take the name out of `wanted` to have the sweep remove it. */
  register(): { name: string; labels: Record<string, string> } {
    const name = `acp-${this.id}-${randomId(5)}`;
    this.wanted.add(name);
    return {
      name,
      labels: { [GATEWAY_LABEL]: this.gatewayId, [INSTANCE_LABEL]: this.id, [NAME_LABEL]: name },
    };
  }

  /** Removes the containers and folders that nobody wants. */
  sweep(): Promise<void> {
    this.sweeping ??= this.removeUnwanted().finally(() => {
      this.sweeping = undefined;
    });
    return this.sweeping;
  }

  close(): void {
    clearInterval(this.timer);
    instances.delete(this.root);
    attempt(() => rmdirSync(this.folder));
  }

  private beat(): void {
    const now = new Date();
    for (const folder of [this.folder, ...this.copies.inUse]) utimes(folder, now, now).catch(ignore);
    // An engine that is down says so to whoever next needs it.
    this.sweep().catch(ignore);
  }

  /** A container ends by itself when its gateway does, unless a program in it has frozen the guest. */
  private async removeUnwanted(): Promise<void> {
    const removals = (await this.engine.list(GATEWAY_LABEL, this.gatewayId)).map(async (container) => {
      const { [INSTANCE_LABEL]: owner = "", [NAME_LABEL]: name = "" } = container.labels;
      if (owner === this.id ? !this.wanted.has(name) : container.hasEnded || (await this.isDead(owner)))
        await container.remove();
    });
    // One that will not go must not keep the folders from going.
    await Promise.allSettled(removals);
    for (const name of await readdir(this.root))
      if (INSTANCE_ID.test(name) && name !== this.id && (await this.isDead(name)))
        await removeTree(path.join(this.root, name));
    await this.copies.sweep();
  }

  private async isDead(id: string): Promise<boolean> {
    try {
      return Date.now() - (await stat(path.join(this.root, id))).mtimeMs > DEAD_AFTER;
    } catch (error) {
      return (error as NodeJS.ErrnoException).code === "ENOENT";
    }
  }
}

/** Two gateways on one engine can have the same path for their data, so each data folder holds a random name. */
async function gatewayIdIn(root: string): Promise<string> {
  const file = path.join(root, "id");
  const known = await readFile(file, "utf8").catch(ignore);
  if (known) return known;
  const draft = `${file}.${randomId(8)}`;
  await writeFile(draft, randomId(16));
  try {
    await link(draft, file);
  } catch (error) {
    // Of the nodes that start together, the first wins.
    if ((error as NodeJS.ErrnoException).code !== "EEXIST")
      throw new Error(`${root} must be on a file system that has hard links: ${messageOf(error)}`);
  } finally {
    await rm(draft);
  }
  return readFile(file, "utf8");
}

function randomId(bytes: number): string {
  return randomBytes(bytes).toString("hex");
}
