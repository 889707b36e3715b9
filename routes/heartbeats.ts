const INTERVAL = 15_000;
/** Waking up costs more than a write does, so streams beat in groups. One of this size takes a few milliseconds. */
const GROUP_SIZE = 256;

interface Beating {
  beat(): void;
}

interface Group {
  members: Set<Beating>;
  timer: NodeJS.Timeout;
}

let newest: Group | undefined;

/** Has the stream beat every 15 s, and perhaps sooner the first time. Returns its disposer. */
export function keepBeating(stream: Beating): () => void {
  if (!newest || newest.members.size >= GROUP_SIZE) newest = newGroup();
  const group = newest;
  group.members.add(stream);
  return () => {
    group.members.delete(stream);
    if (group.members.size > 0) return;
    clearInterval(group.timer);
    if (newest === group) newest = undefined;
  };
}

function newGroup(): Group {
  const members = new Set<Beating>();
  const timer = setInterval(() => {
    for (const member of members) member.beat();
  }, INTERVAL);
  return { members, timer };
}
