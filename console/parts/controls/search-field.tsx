import { useEffect, useEffectEvent, useState } from "react";

const PAUSE_MS = 400;

interface Props {
  label: string;
  placeholder: string;
  value?: string;
  onChange(value: string): void;
}

/** It reports at a pause in the typing, since each search counts toward `requestsPerMinute`. */
export function SearchField({ label, placeholder, value = "", onChange }: Props) {
  const [typed, setTyped] = useState<string>();
  const report = useEffectEvent((text: string) => {
    onChange(text);
    setTyped(undefined);
  });
  useEffect(() => {
    if (typed === undefined) return;
    const timer = setTimeout(() => report(typed), PAUSE_MS);
    return () => clearTimeout(timer);
  }, [typed]);
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={placeholder}
      dir="auto"
      size={14}
      maxLength={200}
      value={typed ?? value}
      onChange={({ target }) => setTyped(target.value)}
    />
  );
}
