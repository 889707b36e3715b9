import { useSyncExternalStore } from "react";

/** The place after `#/`, such as `sessions/<id>/trace`. In the hash, it needs no route on the server. */
export function useRoute(): string {
  return useSyncExternalStore(subscribe, () => location.hash.replace(/^#\/?/, ""));
}

export function sessionLink(id: string): string {
  return `#/sessions/${id}`;
}

function subscribe(listener: () => void): () => void {
  addEventListener("hashchange", listener);
  return () => removeEventListener("hashchange", listener);
}
