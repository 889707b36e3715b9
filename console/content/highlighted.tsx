import { toJsxRuntime } from "hast-util-to-jsx-runtime";
import { common, createLowlight } from "lowlight";
import { memo } from "react";
import { Fragment, jsx, jsxs } from "react/jsx-runtime";

const MAX_CHARACTERS = 20_000;
const lowlight = createLowlight(common);

/** `language` is a name or a file's extension. The result is elements, never an HTML string. */
export const Highlighted = memo(({ text, language = "" }: { text: string; language?: string }) => {
  if (text.length > MAX_CHARACTERS || !lowlight.registered(language)) return text;
  return toJsxRuntime(lowlight.highlight(language, text), { Fragment, jsx, jsxs });
});
