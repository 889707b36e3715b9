import { useEffect, useRef, useState } from "react";

const CHARACTERS_PER_MS = 50;

/** Follows a growing text, less often the longer it gets, since each step parses all of it again. */
export function usePaced(text: string): string {
  const [shown, setShown] = useState(text);
  const latest = useRef(text);
  const isBehind = shown !== text;

  useEffect(() => {
    latest.current = text;
  }, [text]);

  useEffect(() => {
    if (!isBehind) return;
    const timer = setTimeout(() => setShown(latest.current), shown.length / CHARACTERS_PER_MS);
    return () => clearTimeout(timer);
  }, [isBehind, shown]);

  return shown;
}
