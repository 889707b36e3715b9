import type { Nodes } from "hast";
import { ImageOff } from "lucide-react";
import { memo, type ReactNode } from "react";
import ReactMarkdown, { type Components } from "react-markdown";
import remarkGfm from "remark-gfm";
import { Boundary } from "../parts/boundary.tsx";
import { Code } from "./code.tsx";
import { directionOf, hasRightToLeft } from "./direction.ts";
import { Plain } from "./plain.tsx";
import { usePaced } from "./use-paced.ts";

/** Parsing a longer text would stall the page, so it is shown plain. */
const MAX_CHARACTERS = 50_000;

/** Raw HTML is shown as text, and an image as a link: fetching one would tell its host what the agent read. */
export function Markdown({ text }: { text: string }) {
  const shown = usePaced(text);
  const plain = <Plain text={text} />;
  return (
    <div className="markdown">
      <Boundary fallback={plain}>{shown.length > MAX_CHARACTERS ? plain : <Parsed text={shown} />}</Boundary>
    </div>
  );
}

const Parsed = memo(({ text }: { text: string }) => (
  <ReactMarkdown
    remarkPlugins={[remarkGfm]}
    rehypePlugins={hasRightToLeft(text) ? [() => setDirections] : []}
    components={COMPONENTS}
  >
    {text}
  </ReactMarkdown>
));

const COMPONENTS: Components = {
  a: ({ href, children }) => <Link href={href}>{children}</Link>,
  img: ({ src, alt }) => (
    <Link href={src}>
      <ImageOff /> {alt || "image"}
    </Link>
  ),
  table: ({ children, dir }) => (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard scrolls it
    <table tabIndex={0} dir={dir}>
      {children}
    </table>
  ),
  pre: ({ node }) => {
    const [code] = node?.children ?? [];
    if (code?.type !== "element") return null;
    const text = code.children.map((child) => (child.type === "text" ? child.value : "")).join("");
    const language = /language-([^,]+)/.exec(String(code.properties.className))?.[1];
    return <Code text={text.replace(/\n$/, "")} language={language} />;
  },
};

/** Gives each block the direction of its own words, which code is not among. */
function setDirections(node: Nodes): void {
  if (node.type === "element" && /^(p|h\d|[uo]l|blockquote|table|t[dh])$/.test(node.tagName))
    node.properties.dir = directionOf(wordsOf(node));
  if ("children" in node) node.children.forEach(setDirections);
}

function wordsOf(node: Nodes): string {
  if (node.type === "text") return node.value;
  const isProse = node.type === "element" && node.tagName !== "code";
  return isProse ? node.children.map(wordsOf).join("") : "";
}

function Link({ href = "", children }: { href?: string; children: ReactNode }) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return <span>{children}</span>;
  return (
    <a href={href} title={href} target="_blank" rel="noreferrer">
      {children}
    </a>
  );
}
