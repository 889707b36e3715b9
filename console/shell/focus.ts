/** A phone's keyboard covers half the page, and has no Shift+Enter. */
export const HAS_KEYBOARD = !matchMedia("(pointer: coarse)").matches;

/**
 * When the control that has the focus is removed or disabled, the browser drops the focus. This passes it on:
 * to the message box in a chat, and elsewhere to the nearest element that is left.
 */
export function keepFocus(): void {
  let path: HTMLElement[] = [];
  const remember = (event: Event) => {
    path = event.composedPath().filter((target) => target instanceof HTMLElement);
  };
  addEventListener("focusin", remember);
  addEventListener("pointerdown", (event) => {
    const target = event.target as Element;
    // A disabled button cannot take the focus, so a click on it, such as the second on Send, would only drop it.
    if (target.closest("button:disabled")) event.preventDefault();
    else if (!path[0]?.contains(target)) path = [];
  });

  new MutationObserver(() => {
    const [last] = path;
    if (!last || isUsable(last) || ![document.body, last].includes(document.activeElement as HTMLElement))
      return;
    const around = path.find(isUsable);
    const box = HAS_KEYBOARD ? around?.closest(".chat, .composer")?.querySelector("textarea") : undefined;
    const next = box ?? around;
    if (next && next.tabIndex < 0) next.tabIndex = -1;
    next?.focus({ preventScroll: true });
  }).observe(document.body, { subtree: true, childList: true, attributeFilter: ["disabled"] });
}

function isUsable(element: HTMLElement): boolean {
  return element.isConnected && !element.matches(":disabled");
}
