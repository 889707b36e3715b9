import { useSyncExternalStore } from "react";
import { forgetDrafts } from "../chat/kept-drafts.ts";
import { read } from "./request.ts";
import { redirectUri } from "./sign-in.ts";
import { forgetToken, isMarkedSignedOut, isOutdated, markSignedOut, savedToken } from "./token.ts";

/** Set in the tab in which the user signed out. Only that one goes on to the issuer. */
const CHOSEN_HERE = "acp-gateway.signing-out";
const SIGN_IN_PREFIX = "acpc_";

// A token has no mark until the gateway has said whose it is.
let isSignedOut = isMarkedSignedOut() || isChosenHere();
const listeners = new Set<() => void>();

const signOuts = new BroadcastChannel("acp-gateway.sign-out");
signOuts.onmessage = ({ data }) => {
  // The other tab tells the gateway of that token.
  if (data === savedToken()) void leave();
  else check();
};
// The mark can go after the message has come. The pause lets a message that is on its way come first.
addEventListener("storage", () => setTimeout(check, 1000));
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  if (!isOutdated()) return check();
  document.body.hidden = true;
  location.reload();
});

/** True from the click, or from when the tab learns of one, until the page is left. */
export function useIsSignedOut(): boolean {
  const subscribe = (listener: () => void) => {
    listeners.add(listener);
    return () => void listeners.delete(listener);
  };
  return useSyncExternalStore(subscribe, () => isSignedOut);
}

/** Signs the user out of every tab at once, even if the gateway is away. */
export function signOut(): void {
  sessionStorage.setItem(CHOSEN_HERE, "true");
  markSignedOut();
  signOuts.postMessage(savedToken());
  check();
}

/** Tells the gateway, and leaves the page. Rejects if the gateway has not heard. True if the issuer cannot be told. */
export async function finishSignOut(): Promise<boolean> {
  await forgetDrafts();
  // A token that was typed in is its owner's to revoke, and other programs may use it.
  const { signOutUrl, isIssuerDown }: { signOutUrl?: string; isIssuerDown?: boolean } =
    savedToken()?.startsWith(SIGN_IN_PREFIX)
      ? await read("/v2/sign-in/end", { method: "POST", json: { redirectUri } })
      : {};
  if (isChosenHere() && isIssuerDown) return true;
  await leave(isChosenHere() ? signOutUrl : undefined);
  return false;
}

export async function leave(destination = location.pathname): Promise<void> {
  forgetToken();
  sessionStorage.removeItem(CHOSEN_HERE);
  await forgetDrafts();
  location.replace(destination);
}

function isChosenHere(): boolean {
  return sessionStorage.getItem(CHOSEN_HERE) !== null;
}

function check(): void {
  isSignedOut ||= isMarkedSignedOut() || isChosenHere();
  for (const listener of listeners) listener();
}
