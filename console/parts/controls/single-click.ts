import type { MouseEvent } from "react";

/** For a control whose click brings another under the pointer, which a double click would then hit. */
export function singleClick(action?: () => void): (event: MouseEvent) => void {
  return (event) => (event.detail > 1 ? event.preventDefault() : action?.());
}
