import {
  Activity,
  ChartColumn,
  Columns2,
  Inbox,
  KeyRound,
  ListChecks,
  MessagesSquare,
  ScrollText,
  SquarePen,
} from "lucide-react";
import { AgentsPage } from "../pages/agents.tsx";
import { ApprovalsPage } from "../pages/approvals.tsx";
import { AuditPage } from "../pages/audit.tsx";
import { ComparePage } from "../pages/compare.tsx";
import { NewChatPage } from "../pages/new-chat.tsx";
import { RunsPage } from "../pages/runs.tsx";
import { SessionsPage } from "../pages/sessions.tsx";
import { TokensPage } from "../pages/tokens.tsx";
import { UsagePage } from "../pages/usage.tsx";

/** The menu, in order. */
export const PAGES = [
  { route: "", name: "New chat", Icon: SquarePen, Page: NewChatPage },
  { route: "sessions", name: "Sessions", Icon: MessagesSquare, Page: SessionsPage },
  { route: "runs", name: "Runs", Icon: ListChecks, Page: RunsPage },
  { route: "approvals", name: "Approvals", Icon: Inbox, Page: ApprovalsPage },
  { route: "compare", name: "Compare", Icon: Columns2, Page: ComparePage },
  { route: "usage", name: "Usage", Icon: ChartColumn, Page: UsagePage },
  { route: "agents", name: "Agents", Icon: Activity, Page: AgentsPage },
  { route: "tokens", name: "Tokens", Icon: KeyRound, Page: TokensPage },
  { route: "audit", name: "Audit log", Icon: ScrollText, Page: AuditPage },
];
