import {
  ArrowLeftRight,
  Brain,
  Check,
  FileText,
  FolderInput,
  Globe,
  LoaderCircle,
  type LucideIcon,
  Minus,
  Pencil,
  Search,
  Terminal,
  Trash2,
  Wrench,
  X,
} from "lucide-react";
import type { ToolCall } from "../../client/index.ts";
import { Fold } from "../parts/controls/fold.tsx";
import { withoutCodes } from "./ansi.ts";
import { Block } from "./block.tsx";
import { Code, Data } from "./code.tsx";
import { Diff } from "./diff.tsx";
import { Output } from "./output.tsx";
import { useShortPath } from "./short-path.ts";

const ICONS = new Map<string, LucideIcon>(
  Object.entries({
    read: FileText,
    edit: Pencil,
    delete: Trash2,
    move: FolderInput,
    search: Search,
    execute: Terminal,
    think: Brain,
    fetch: Globe,
    switch_mode: ArrowLeftRight,
  }),
);

export function ToolCard({ call, isLive }: { call: ToolCall; isLive: boolean }) {
  const Icon = ICONS.get(call.kind) ?? Wrench;
  const summary = (
    <>
      <Icon className="muted" />
      <span className="grow heading" dir="auto">
        {call.title || call.name}
      </span>
      <Status status={call.status} isLive={isLive} />
    </>
  );
  return (
    <Fold
      className="card tool"
      summary={summary}
      startsOpen={call.diffs.length > 0 && call.status !== "failed"}
    >
      <ToolDetails call={call} />
    </Fold>
  );
}

/** A request is shown as it came, since a terminal's codes could hide a part of it. */
export function ToolDetails({ call, isRequest }: { call: ToolCall; isRequest?: boolean }) {
  const { diffs, input, locations, content } = call;
  const shorten = useShortPath();
  const paths = locations
    .map(({ path }) => String(path))
    .filter((path) => !diffs.some((diff) => diff.path === path));
  const output = call.text || call.output;
  return (
    <div className="details">
      {paths.length > 0 && <Code text={paths.map(shorten).join("\n")} />}
      {diffs.map((diff, index) => (
        <Diff key={index} {...diff} />
      ))}
      {input !== undefined && (
        // An edit's input repeats its diff. Any other call's input is what it will really do.
        <Fold summary="Input" startsOpen={call.kind !== "edit" || diffs.length === 0}>
          <Data value={input} />
        </Fold>
      )}
      {output !== undefined && (
        <Fold summary="Output" startsOpen>
          {isRequest ? <Data value={output} /> : <Result value={output} />}
        </Fold>
      )}
      {content.map(
        (item, index) =>
          item.type === "content" &&
          item.content.type !== "text" && <Block key={index} content={item.content} />,
      )}
    </div>
  );
}

function Result({ value }: { value: unknown }) {
  if (typeof value === "string") return <Output text={value} />;
  const json = JSON.stringify(
    value,
    (_, field) => (typeof field === "string" ? withoutCodes(field) : field),
    2,
  );
  return <Code text={json} language="json" />;
}

function Status({ status, isLive }: { status: ToolCall["status"]; isLive: boolean }) {
  if (status === "completed") return <Check className="good" role="img" aria-label="Completed" />;
  if (status === "failed") return <X className="bad" role="img" aria-label="Failed" />;
  if (isLive) return <LoaderCircle className="muted spin" role="img" aria-label="Running" />;
  return <Minus className="muted" role="img" aria-label="Unfinished" />;
}
