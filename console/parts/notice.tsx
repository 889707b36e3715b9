import { CircleAlert } from "lucide-react";
import { TIME_TEXT } from "../../client/wording.ts";
import { withoutCodes } from "../content/ansi.ts";
import { Button } from "./controls/button.tsx";
import { Time } from "./time.tsx";

/** Nothing, unless there is an error. */
export function Notice({
  error,
  retry,
}: {
  error: { message: string } | string | null | undefined;
  retry?(): void;
}) {
  if (!error) return null;
  // Messages put a command or a key between backticks, and can quote a program's output.
  const pieces = withoutCodes(typeof error === "string" ? error : String(error.message)).split(/`([^`\n]+)`/);
  return (
    <div className="notice" role="alert">
      <CircleAlert />
      <span className="grow">
        {pieces.map((piece, index) =>
          index % 2 ? <code key={index}>{piece}</code> : <LocalTimes key={index} text={piece} />,
        )}
      </span>
      {retry && <Button onClick={() => retry()}>Try again</Button>}
    </div>
  );
}

/** A message of the gateway's, with its times in the reader's own zone. */
export function LocalTimes({ text }: { text: string }) {
  return text.split(TIME_TEXT).map((piece, index) => {
    if (index % 2 === 0) return piece;
    const date = new Date(`${piece.replace(" ", "T")}Z`);
    // A message can quote an agent, whose text may only look like a time.
    if (Number.isNaN(date.getTime())) return `${piece} UTC`;
    return <Time key={index} of={date.toISOString()} />;
  });
}
