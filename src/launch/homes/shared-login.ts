import { hash, randomUUID } from "node:crypto";
import { constants, existsSync, lstatSync, unwatchFile, watchFile } from "node:fs";
import { mkdir, rename, rm, writeFile } from "node:fs/promises";
import path from "node:path";
import { ignore, sleep } from "../../async/waiting.ts";
import { OWN_FOLDER, type OwnHome } from "../../config/agent-schema.ts";
import { removeTree } from "../../environments/run.ts";
import { ancestors } from "../../files/programs.ts";
import { locate, type Place, realPath } from "../../files/real-path.ts";
import { readSmallFile } from "../../files/small-file.ts";
import { logIfFault } from "../../rpc/errors.ts";
import { fieldsOf, isObject, parseOrSkip } from "../../rpc/message.ts";
import { inOwnHome, reach, replaceFile } from "./home.ts";

type Login = OwnHome["logins"][number];

const MAX_BYTES = 2 ** 20;
const POLL = { interval: 250, persistent: false };
/** A file cannot be replaced if it is mounted by itself, or its folder is read-only. */
const IRREPLACEABLE = ["EBUSY", "EROFS", "EACCES"];
/** By the copy's path. All of an agent's workers take one step at a time. */
const queues = new Map<string, Promise<unknown>>();

/**
 * Keeps a lone user's saved login and a worker's copy of it alike, until the result is called. A refresh token is often
 * good only once, so whichever side renews it, the other must learn of that. A sandbox cannot grant the file itself:
 * agents replace it by renaming, which takes the right to write its whole folder.
 */
export async function shareLogin(
  login: Login,
  home: string,
  isHonest: (place: Place) => boolean,
): Promise<() => Promise<void>> {
  const segments = [OWN_FOLDER, ...login.file.split("/")];
  const [named, copy] = [inOwnHome(login.file), path.join(home, ...segments)];

  const step = async (isStart: boolean) => {
    // A copy that has gone may be only the first file of a home that is being removed.
    if (!isStart && !existsSync(copy) && existsSync(named)) await sleep(POLL.interval);
    if (!isStart && !existsSync(path.dirname(copy))) return;
    // Where there is no login yet, the way to where it would be saved counts.
    const place = locate([named, ...ancestors(named)].find(isThere) ?? named);
    const original = realPath(named);
    if (!original || !place || !isHonest(place)) return;
    await reach(home, segments, (pinned) => reconcile(original, pinned, login, isStart));
  };
  const enqueue = (isStart: boolean) => {
    const done = Promise.resolve(queues.get(copy)).then(() => step(isStart));
    queues.set(copy, done.catch(ignore));
    return done;
  };
  await enqueue(true);
  const onChange = () => void enqueue(false).catch(logIfFault);
  for (const file of [named, copy]) watchFile(file, POLL, onChange);
  return () => {
    for (const file of [named, copy]) unwatchFile(file, onChange);
    return enqueue(false);
  };
}

/**
 * A file beside the copy has a digest of what both held when they were last alike, and the copy replaces only that.
 * Times could not tell a renewal from a copy in a restored backup, or from a login that the user has moved into place.
 */
async function reconcile(original: string, copy: string, login: Login, isStart: boolean): Promise<void> {
  const [theirs, ours] = [original, copy].map((file) => readSmallFile(file, MAX_BYTES));
  // An empty file is being rewritten in place, and will change again. One that cannot be read is no sign-out.
  if (theirs ? theirs.length === 0 : isThere(original)) return;
  const record = `${copy}.agreed`;
  const agreed = readSmallFile(record, MAX_BYTES)?.toString();
  const agreeOn = async (content?: Buffer) => {
    if (agreed !== digestOf(content)) await replaceFile(record, digestOf(content));
  };
  if (digestOf(theirs) === digestOf(ours)) return agreeOn(theirs);

  const onlyOursChanged = agreed === digestOf(theirs);
  const isPartial = ours !== undefined && isHalfWritten(ours, theirs);
  if (onlyOursChanged && isPartial && !isStart) return;
  const isSignOut = !isStart && !isThere(copy);
  const isUsable = ours ? !isPartial && (!login.fixedKeys || addsNoKey(ours, theirs)) : isSignOut;

  if (onlyOursChanged && isUsable) {
    // If the real home cannot be written, the agent goes on with its copy.
    await save(original, ours).then(() => agreeOn(ours), logIfFault);
  } else {
    await (theirs ? replaceFile(copy, theirs) : removeTree(copy));
    await agreeOn(theirs);
  }
}

/** Unlike `replaceFile`, it never removes the old file to make way. */
async function save(file: string, content: Buffer | undefined): Promise<void> {
  if (!content) return rm(file, { force: true });
  await mkdir(path.dirname(file), { recursive: true, mode: 0o700 });
  const draft = path.join(path.dirname(file), `.${randomUUID()}`);
  try {
    await writeFile(draft, content, { flag: "wx", mode: 0o600, flush: true });
    await rename(draft, file);
  } catch (error) {
    await rm(draft).catch(ignore);
    if (!IRREPLACEABLE.includes((error as NodeJS.ErrnoException).code ?? "")) throw error;
    const flag = constants.O_WRONLY | constants.O_TRUNC | constants.O_NOFOLLOW;
    await writeFile(file, content, { flag, flush: true });
  }
}

/** Not every login is JSON, since an agent may encrypt it. */
function isHalfWritten(next: Buffer, known: Buffer | undefined): boolean {
  const isJson = [next, known].some((content) => content?.toString().trimStart().startsWith("{"));
  return next.length === 0 || (isJson && parseOrSkip(next.toString()) === undefined);
}

function addsNoKey(next: Buffer, known: Buffer | undefined): boolean {
  const [after, before] = [next, known].map((content) => parseOrSkip(content?.toString() ?? "{}"));
  return isObject(after) && Object.keys(after).every((key) => Object.hasOwn(fieldsOf(before), key));
}

/** A link that leads nowhere is there, and so is whatever cannot be looked at. */
function isThere(file: string): boolean {
  try {
    return lstatSync(file, { throwIfNoEntry: false }) !== undefined;
  } catch {
    return true;
  }
}

const digestOf = (content?: Buffer) => (content ? hash("sha256", content) : "none");
