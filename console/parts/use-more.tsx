import { useState } from "react";
import { Button } from "./controls/button.tsx";

/** The start of a list that could stall the page, and a button for more of it. */
export function useMore<Item>(items: readonly Item[], atFirst: number) {
  const [limit, setLimit] = useState(atFirst);
  const more = items.length > limit && (
    <Button className="more" onClick={() => setLimit(limit * 4)}>
      Show more ({items.length - limit} left)
    </Button>
  );
  return { shown: items.slice(0, limit), more };
}
