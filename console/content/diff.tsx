import { MessageSquarePlus } from "lucide-react";
import type { ReactNode } from "react";
import type { DiffLine, FileDiff } from "../../client/index.ts";
import { useMore } from "../parts/use-more.tsx";
import { Highlighted } from "./highlighted.tsx";
import { useShortPath } from "./short-path.ts";
import { unseenFinder } from "./unseen.ts";

const ROWS_AT_ONCE = 300;
const SIGNS = { added: "+", removed: "−", context: " " };
const TAGS = { added: "ins", removed: "del", context: "span" } as const;

export function Diff({ path, isNew, added, removed, hunks }: FileDiff) {
  const shorten = useShortPath();
  return (
    <figure className="diff">
      <figcaption>
        <span className="grow">{shorten(path)}</span>
        {isNew && <span className="muted">new file</span>}
        <span className="added">+{added}</span>
        <span className="removed">−{removed}</span>
      </figcaption>
      <DiffLines path={path} hunks={hunks} />
    </figure>
  );
}

/** What makes a diff's lines open to comments. */
export interface LineComments {
  labelOf(line: DiffLine): string;
  open(line: DiffLine): void;
  /** Nothing, unless a comment on this line is being written. */
  formFor(line: DiffLine): ReactNode;
}

export function DiffLines({
  path,
  hunks,
  comments,
}: Pick<FileDiff, "path" | "hunks"> & { comments?: LineComments }) {
  const language = path.split(".").at(-1);
  const { shown, more } = useMore(
    hunks.flatMap((lines) => ["gap" as const, ...lines]).slice(1),
    ROWS_AT_ONCE,
  );
  const unseenIn = unseenFinder(hunks.flat());
  const digits = String(Math.max(...hunks.flatMap((lines) => lines.slice(-1)).flatMap(numbersOf))).length;
  return (
    <>
      <table>
        <tbody>
          {shown.map((row, index) =>
            row === "gap" ? (
              <tr key={index} className="gap">
                <td colSpan={2}>⋯</td>
              </tr>
            ) : (
              <Row key={index} line={row} {...{ language, digits, comments }} unseen={unseenIn(row)} />
            ),
          )}
        </tbody>
      </table>
      {more}
    </>
  );
}

interface RowProps {
  line: DiffLine;
  language?: string;
  /** The width of a line's number. */
  digits: number;
  unseen: string[];
  comments?: LineComments;
}

function Row({ line, language, digits, unseen, comments }: RowProps) {
  const numbers = [line.oldNumber, line.newNumber].map((number) => String(number ?? "").padStart(digits));
  // Drawn by the style sheet, so that it is neither copied nor read out.
  const gutter = <span data-numbers={`${numbers.join(" ")} ${SIGNS[line.type]}`} />;
  const Text = TAGS[line.type];
  const form = comments?.formFor(line);
  return (
    <>
      <tr className={line.type}>
        <td className="gutter">
          {comments ? (
            <button
              type="button"
              aria-label={comments.labelOf(line)}
              title="Comment on this line"
              onClick={() => comments.open(line)}
            >
              <MessageSquarePlus />
              {gutter}
            </button>
          ) : (
            gutter
          )}
        </td>
        <td className="line">
          <Text>
            <Highlighted text={line.text} language={language} />
          </Text>
          {unseen.map((name) => (
            <span key={name} className="badge warn">
              {name}
            </span>
          ))}
        </td>
      </tr>
      {form && (
        <tr>
          <td colSpan={2}>{form}</td>
        </tr>
      )}
    </>
  );
}

function numbersOf({ oldNumber = 0, newNumber = 0 }: DiffLine): number[] {
  return [oldNumber, newNumber];
}
