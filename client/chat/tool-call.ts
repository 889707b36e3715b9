import type { ToolCallContent, ToolCallLocation, ToolCallStatus, ToolKind } from "@agentclientprotocol/sdk";
import { fieldsOf, listOf, type Params, textOf } from "../wire.ts";
import { parseDiff } from "./diff.ts";
import type { ToolCall } from "./snapshot.ts";

const BLANK: ToolCall = {
  ...{ id: "", name: "other", title: "", kind: "other", status: "pending" },
  ...{ text: "", diffs: [], content: [], locations: [] },
};

/** As in ACP, a field that an update has replaces the old one, and one that is absent or null leaves it. */
export function mergeToolCall(update: Params, known: ToolCall = BLANK): ToolCall {
  const kind = (textOf(update.kind) as ToolKind | undefined) ?? known.kind;
  return {
    ...known,
    id: String(update.toolCallId),
    name: textOf(update.name) ?? (known.name === known.kind ? kind : known.name),
    title: textOf(update.title) ?? known.title,
    kind,
    status: (textOf(update.status) as ToolCallStatus | undefined) ?? known.status,
    input: update.rawInput ?? known.input,
    output: update.rawOutput ?? known.output,
    ...(update.locations != null && { locations: listOf(update.locations) as ToolCallLocation[] }),
    ...(update.content != null && parseContent(listOf(update.content))),
  };
}

function parseContent(items: Params[]): Pick<ToolCall, "content" | "text" | "diffs"> {
  return {
    content: items as ToolCallContent[],
    text: items.flatMap((item) => textOf(fieldsOf(item.content).text) ?? []).join("\n"),
    diffs: items
      .filter((item) => item.type === "diff")
      .map(({ path, oldText, newText }) =>
        parseDiff(textOf(path) ?? "", textOf(oldText), textOf(newText) ?? ""),
      ),
  };
}
