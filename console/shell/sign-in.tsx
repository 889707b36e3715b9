import { useMutation, useQuery } from "@tanstack/react-query";
import { useEffect, useState } from "react";
import { RequestFailed, read } from "../api/request.ts";
import { goToIssuer, isBackFromIssuer, signInWithToken } from "../api/sign-in.ts";
import { signOut } from "../api/sign-out.ts";
import { forgetToken, savedToken } from "../api/token.ts";
import { Button } from "../parts/controls/button.tsx";
import { singleClick } from "../parts/controls/single-click.ts";
import { Notice } from "../parts/notice.tsx";
import { Brand } from "./brand.tsx";

/** `failure` is why the sign-in that the issuer has just answered, or the tab's token, lets nobody in. */
export function SignIn({ failure }: { failure?: Error }) {
  const offer = useQuery({
    queryKey: ["sign-in"],
    queryFn: () => read<{ redirect: boolean }>("/v2/sign-in"),
  });
  const [prefersToken, setPrefersToken] = useState(false);
  const byRedirect = offer.data?.redirect === true && !prefersToken;
  const { mutate, error, isPending, reset } = useMutation({
    mutationFn: (form: FormData) =>
      byRedirect
        ? goToIssuer(form.has("remember"))
        : signInWithToken(String(form.get("token")), form.has("remember")),
  });
  useEffect(() => {
    if (!failure) forgetToken();
  }, [failure]);
  if (!offer.isFetched) return null;

  const ended = byRedirect ? "Your sign-in has ended. " : "Your token is no longer valid. ";
  return (
    <main className="gate">
      <form
        className="card stack"
        onSubmit={(event) => {
          event.preventDefault();
          mutate(new FormData(event.currentTarget));
        }}
      >
        <Brand />
        <div>
          <h1>Sign in</h1>
          <p className="muted">
            {savedToken() && !failure && ended}
            {byRedirect ? "Use your organization's account." : "Use a token from the gateway's operator."}
          </p>
        </div>
        {!byRedirect && (
          <label className="field">
            Token
            {/* biome-ignore lint/a11y/noAutofocus: it is the page's only task */}
            <input name="token" type="password" autoComplete="current-password" required autoFocus />
          </label>
        )}
        <label className="row">
          <input name="remember" type="checkbox" /> Stay signed in on this device
        </label>
        <Notice error={error ?? (prefersToken ? undefined : failure)} />
        {!error && <Notice error={offer.error} retry={offer.refetch} />}
        <button type="submit" className="button primary" disabled={isPending} onClick={singleClick()}>
          {byRedirect ? "Sign in with SSO" : "Sign in"}
        </button>
        {failure && !isBackFromIssuer && <Button onClick={signOut}>Sign out</Button>}
        {offer.data?.redirect && (
          <div className="row wrap">
            <button
              type="button"
              className="link grow"
              onClick={() => {
                reset();
                setPrefersToken(!prefersToken);
              }}
            >
              {byRedirect ? "Use a token instead" : "Use SSO instead"}
            </button>
            {failure && isBackFromIssuer && <SwitchAccount failure={failure} />}
          </div>
        )}
      </form>
    </main>
  );
}

/** Some issuers sign nobody out without an ID token. Where the sign-in gave none, the issuer is told to ask again. */
function SwitchAccount({ failure }: { failure: Error }) {
  const { mutate, error } = useMutation({ mutationFn: () => goToIssuer(false, true) });
  if (failure instanceof RequestFailed && failure.signOutUrl)
    return <a href={failure.signOutUrl}>Switch account</a>;
  return (
    <>
      <button type="button" className="link" onClick={() => mutate()}>
        Switch account
      </button>
      <Notice error={error} />
    </>
  );
}
