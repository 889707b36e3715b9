import { Check, Copy } from "lucide-react";
import { type ReactNode, useState } from "react";
import { IconButton } from "../parts/controls/button.tsx";
import { Highlighted } from "./highlighted.tsx";

export function Code({ text, language }: { text: string; language?: string }) {
  return (
    <CodeFrame text={text}>
      <Highlighted text={text} language={language} />
    </CodeFrame>
  );
}

/** `text` is what its button copies. */
export function CodeFrame({ text, children }: { text: string; children: ReactNode }) {
  const [isCopied, setCopied] = useState(false);
  return (
    <div className="code">
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard scrolls it */}
      <pre tabIndex={0}>
        <code>{children}</code>
      </pre>
      {/* Browsers offer the clipboard only over HTTPS and on localhost. */}
      {isSecureContext && (
        <IconButton
          icon={isCopied ? Check : Copy}
          label={isCopied ? "Copied" : "Copy"}
          onClick={() => navigator.clipboard.writeText(text).then(() => setCopied(true))}
          onBlur={() => setCopied(false)}
        />
      )}
    </div>
  );
}

/** Text as it is, and anything else as JSON. */
export function Data({ value }: { value: unknown }) {
  return typeof value === "string" ? (
    <Code text={value} />
  ) : (
    <Code text={JSON.stringify(value, null, 2)} language="json" />
  );
}
