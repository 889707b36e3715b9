import { LogOut } from "lucide-react";
import type { Me } from "../../client/tokens.ts";
import { useSessions } from "../api/sessions.ts";
import { signOut } from "../api/sign-out.ts";
import { savedToken } from "../api/token.ts";
import { Age } from "../parts/age.tsx";
import { IconButton } from "../parts/controls/button.tsx";
import { SessionState } from "../parts/session-state.tsx";
import { Title } from "../parts/title.tsx";
import { Brand } from "./brand.tsx";
import { PAGES } from "./pages.ts";
import { sessionLink, useRoute } from "./route.ts";
import { ThemeButton } from "./theme.tsx";

const RECENT = 15;

export function Sidebar({ me, waiting, onChoose }: { me: Me; waiting: number; onChoose(): void }) {
  const current = useRoute();
  const recent = useSessions({ user: me.name }).data?.slice(0, RECENT) ?? [];
  // A session is marked among the recent ones.
  const isOn = (route: string) => current === route || (route === "runs" && current.startsWith("runs/"));
  return (
    <aside className="sidebar">
      <Brand />
      <nav aria-label="Pages">
        {PAGES.map(({ route, name, Icon }) => (
          <a key={route} href={`#/${route}`} aria-current={isOn(route) && "page"} onClick={onChoose}>
            <Icon /> {name}
            {route === "approvals" && waiting > 0 && <span className="badge warn">{waiting}</span>}
          </a>
        ))}
      </nav>
      <nav aria-label="Recent sessions" className="recent">
        {recent.length > 0 && <h2>Recent</h2>}
        {recent.map(({ id, title, agent, state, updatedAt }) => (
          <a
            key={id}
            href={sessionLink(id)}
            aria-current={current.split("/")[1] === id && "page"}
            onClick={onChoose}
          >
            <Title of={title} className="clip" />
            <small className="clip">
              {agent} · {state === "idle" ? <Age of={updatedAt} /> : <SessionState id={id} state={state} />}
            </small>
          </a>
        ))}
      </nav>
      <footer className="row">
        <span className="clip" title={[me.email, me.name].filter(Boolean).join("\n")}>
          {me.displayName ?? me.email ?? me.name}
        </span>
        {me.admin && <span className="badge">admin</span>}
        <span className="grow" />
        <ThemeButton />
        {savedToken() && <IconButton icon={LogOut} label="Sign out" onClick={signOut} />}
      </footer>
    </aside>
  );
}
