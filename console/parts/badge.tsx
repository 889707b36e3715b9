const TONES = new Map(
  Object.entries({
    good: ["allow", "healthy", "running", "open", "merged"],
    warn: ["ask", "interrupted", "failed", "waiting"],
    bad: ["deny", "failing"],
  }).flatMap(([tone, words]) => words.map((word) => [word, tone])),
);

/** A state or a decision, in its colour. */
export function Badge({ word }: { word: string }) {
  return <span className={`badge ${TONES.get(word) ?? ""}`}>{word}</span>;
}
