import { ChevronRight } from "lucide-react";
import { type ReactNode, useState } from "react";

interface Props {
  summary: ReactNode;
  className?: string;
  /** Holds until the reader opens or closes it. */
  startsOpen?: boolean;
  children: ReactNode;
}

/** What is folded away is not drawn. */
export function Fold({ summary, className = "", startsOpen = false, children }: Props) {
  const [choice, setChoice] = useState<boolean>();
  const isOpen = choice ?? startsOpen;
  return (
    <div className={`fold ${className}`}>
      <button type="button" aria-expanded={isOpen} onClick={() => setChoice(!isOpen)}>
        {summary}
        <ChevronRight className="chevron" />
      </button>
      {isOpen && <div className="folded">{children}</div>}
    </div>
  );
}
