import { GitPullRequestArrow } from "lucide-react";
import type { PullRequestLink as Link, PullRequestState } from "../../client/checkouts.ts";
import { Badge } from "../parts/badge.tsx";
import type { Pushing } from "./use-pushing.ts";

export function PullRequestLink({ number, url }: Link) {
  return (
    <a href={url} target="_blank" rel="noreferrer" aria-label={`Pull request #${number}`}>
      #{number}
    </a>
  );
}

export function PullRequestRemark({ state, ...link }: Link & { state?: PullRequestState }) {
  return (
    <p className="remark" role="status">
      <GitPullRequestArrow /> Pull request <PullRequestLink {...link} /> {state && <Badge word={state} />}
    </p>
  );
}

interface FieldsProps extends Pick<Pushing, "typed" | "type"> {
  sessionTitle: string | null;
  isUpdate: boolean;
}

/** What is left empty gets the gateway's default, or stays as the forge has it. */
export function PullRequestFields({ sessionTitle, isUpdate, typed, type }: FieldsProps) {
  const { title = "", body = "", draft } = typed;
  const kept = isUpdate ? "Stays as it is" : undefined;
  return (
    <>
      <label className="field">
        Title
        <input
          dir="auto"
          maxLength={240}
          placeholder={kept ?? sessionTitle ?? ""}
          value={title}
          onChange={({ target }) => type({ title: target.value })}
        />
      </label>
      <label className="field">
        Description
        <textarea
          dir="auto"
          placeholder={kept ?? "What the agent said last"}
          value={body}
          onChange={({ target }) => type({ body: target.value })}
        />
      </label>
      <label className="field">
        State
        <select
          value={String(draft ?? (isUpdate ? "" : false))}
          onChange={({ target }) => type({ draft: target.value ? target.value === "true" : undefined })}
        >
          {kept && <option value="">{kept}</option>}
          <option value="false">Ready for review</option>
          <option value="true">Draft</option>
        </select>
      </label>
    </>
  );
}
