import { CircleAlert } from "lucide-react";
import { Button } from "./controls/button.tsx";

/** Nothing, unless there is an error. */
export function Notice({
  error,
  retry,
}: {
  error: { message: string } | string | null | undefined;
  retry?(): void;
}) {
  if (!error) return null;
  // Messages put a command or a key between backticks.
  const pieces = (typeof error === "string" ? error : String(error.message)).split(/`([^`\n]+)`/);
  return (
    <div className="notice" role="alert">
      <CircleAlert />
      <span className="grow">
        {pieces.map((piece, index) => (index % 2 ? <code key={index}>{piece}</code> : piece))}
      </span>
      {retry && <Button onClick={() => retry()}>Try again</Button>}
    </div>
  );
}
