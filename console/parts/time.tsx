const times = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** In the reader's time zone. */
export function Time({ of }: { of: string }) {
  return <time dateTime={of}>{times.format(new Date(of))}</time>;
}
