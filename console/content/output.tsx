import { memo } from "react";
import { spansOf, withoutCodes } from "./ansi.ts";
import { CodeFrame } from "./code.tsx";

/** An element for each of more would stall the page, so such output has no colours. */
const MAX_SPANS = 5000;

/** What a program printed, in the theme's own shades of its colours. */
export const Output = memo(({ text }: { text: string }) => {
  const spans = spansOf(text);
  const plain = withoutCodes(text);
  return (
    <CodeFrame text={plain}>
      {spans.length > MAX_SPANS
        ? plain
        : spans.map((span, index) => (
            <span key={index} className={span.className}>
              {span.text}
            </span>
          ))}
    </CodeFrame>
  );
});
