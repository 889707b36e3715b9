import { Braces, Brain } from "lucide-react";
import { memo } from "react";
import type { Part } from "../../client/index.ts";
import { PushedRemark, UndoneRemark, VerifiedRemark } from "../checkout/remarks.tsx";
import { Block } from "../content/block.tsx";
import { Data } from "../content/code.tsx";
import { Markdown } from "../content/markdown.tsx";
import { Plan } from "../content/plan.tsx";
import { ToolCard } from "../content/tool.tsx";
import { Fold } from "../parts/controls/fold.tsx";
import { Verdict } from "./verdict.tsx";

export const PartView = memo(({ part, isLive }: { part: Part; isLive: boolean }) => {
  switch (part.type) {
    case "user":
      return (
        <div className="said">
          {part.steered && <small>Steered the turn</small>}
          {part.content.map((content, index) => (
            <Block key={index} content={content} />
          ))}
        </div>
      );
    case "text":
      return <Markdown text={part.text} />;
    case "content":
      return <Block content={part.content} />;
    case "thought":
      return (
        <Fold
          className="aside"
          summary={
            <>
              <Brain /> Thoughts
            </>
          }
        >
          <Markdown text={part.text} />
        </Fold>
      );
    case "event":
      return (
        <Fold
          className="aside"
          summary={
            <>
              <Braces /> {part.tag}
            </>
          }
        >
          <Data value={part.data} />
        </Fold>
      );
    case "tool":
      return <ToolCard call={part.toolCall} isLive={isLive} />;
    case "plan":
      return <Plan entries={part.entries} />;
    case "undone":
      return <UndoneRemark {...part} />;
    case "pushed":
      return <PushedRemark {...part} />;
    case "verified":
      return <VerifiedRemark {...part} />;
    case "decision":
      return <Verdict outcome={part} title={part.title} />;
  }
});
