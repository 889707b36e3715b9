import { Compass, Menu, X } from "lucide-react";
import { useEffect, useState } from "react";
import type { Me } from "../../client/tokens.ts";
import { useApprovals } from "../api/approvals.ts";
import { useAgents } from "../api/queries.ts";
import { Announcer } from "../chat/announcer.tsx";
import { OpeningElsewhere } from "../chat/opening-status.tsx";
import { SessionPage } from "../pages/session.tsx";
import { Boundary } from "../parts/boundary.tsx";
import { Button, IconButton } from "../parts/controls/button.tsx";
import { Empty } from "../parts/empty.tsx";
import { Notice } from "../parts/notice.tsx";
import { Brand } from "./brand.tsx";
import { PAGES } from "./pages.ts";
import { ReloadNotice } from "./reload-notice.tsx";
import { subscribe, useRoute } from "./route.ts";
import { Sidebar } from "./sidebar.tsx";
import { useScrollMemory } from "./use-scroll-memory.ts";

export function Shell({ me }: { me: Me }) {
  const route = useRoute();
  const [isMenuOpen, setMenuOpen] = useState(false);
  const waiting = useApprovals().data?.length ?? 0;
  // Asked on every page, so that the plots have a past when they are opened.
  const { error: outage } = useAgents();
  const [page = "", id, tab] = route.split("/");
  const Page = PAGES.find((each) => each.route === page)?.Page ?? NoSuchPage;
  const scrolling = useScrollMemory(route);

  useEffect(() => subscribe(() => setMenuOpen(false)), []);
  useEffect(() => {
    document.title = waiting > 0 ? `(${waiting}) acp-gateway` : "acp-gateway";
  }, [waiting]);

  return (
    <div className="shell" data-menu={isMenuOpen ? "open" : "closed"}>
      <Button className="skip" onClick={() => document.querySelector("main")?.focus()}>
        Skip to the page
      </Button>
      <header className="topbar">
        <Brand />
        {waiting > 0 && !isMenuOpen && (
          <a className="badge warn" href="#/approvals">
            {waiting} waiting
          </a>
        )}
        <IconButton
          icon={isMenuOpen ? X : Menu}
          label="Menu"
          aria-expanded={isMenuOpen}
          onClick={() => setMenuOpen(!isMenuOpen)}
        />
      </header>
      <Sidebar me={me} waiting={waiting} onChoose={() => setMenuOpen(false)} />
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard scrolls it */}
      <main tabIndex={0} {...scrolling}>
        <Notice error={outage} />
        {me.admin && <ReloadNotice />}
        <OpeningElsewhere />
        <Boundary
          key={`${page}/${id}`}
          fallback={<Notice error="This page could not be drawn. Reload to try again." />}
        >
          {page === "sessions" && id ? <SessionPage me={me} id={id} tab={tab} /> : <Page me={me} />}
        </Boundary>
      </main>
      <Announcer />
    </div>
  );
}

function NoSuchPage() {
  return (
    <Empty icon={Compass} title="There is no such page">
      <a href="#/">Start a chat</a>, or choose a page from the menu.
    </Empty>
  );
}
