import { CircleAlert } from "lucide-react";

/** Nothing, unless there is an error. */
export function Notice({
  error,
  retry,
}: {
  error: { message: string } | string | null | undefined;
  retry?(): void;
}) {
  if (!error) return null;
  return (
    <div className="notice" role="alert">
      <CircleAlert />
      <span className="grow">{typeof error === "string" ? error : error.message}</span>
      {retry && (
        <button type="button" className="button" onClick={() => retry()}>
          Try again
        </button>
      )}
    </div>
  );
}
