import type { AuditRecord } from "../../client/audit.ts";
import { type Filters, usePages } from "./pages.ts";

export function useAudit(filters: Filters) {
  return usePages<AuditRecord>("audit", "records", filters);
}
