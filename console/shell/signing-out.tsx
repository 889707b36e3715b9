import { useMutation } from "@tanstack/react-query";
import { useEffect } from "react";
import { finishSignOut, leave } from "../api/sign-out.ts";
import { Button } from "../parts/controls/button.tsx";
import { singleClick } from "../parts/controls/single-click.ts";
import { Notice } from "../parts/notice.tsx";
import { Brand } from "./brand.tsx";

const NOT_HEARD =
  "The gateway has not confirmed it, so your sign-in may still be valid there and at your organization.";
const ISSUER_DOWN =
  "Your sign-in has ended here, but your organization's sign-in service cannot be reached. " +
  "Until you sign out there too, whoever uses this browser may be able to sign in as you.";

/** Stands in for the whole console from the click on Sign out until the gateway has heard of it. */
export function SigningOut() {
  const { mutate, error, data: isIssuerDown } = useMutation({ mutationFn: finishSignOut });
  useEffect(() => mutate(), [mutate]);
  if (!error && !isIssuerDown) return <main className="gate muted">Signing out…</main>;
  return (
    <main className="gate">
      <div className="card stack">
        <Brand />
        <h1>You are not fully signed out</h1>
        {error ? (
          <Notice error={`${NOT_HEARD} ${error.message}`} retry={mutate} />
        ) : (
          <Notice error={ISSUER_DOWN} />
        )}
        <Button onClick={singleClick(() => leave())}>{error ? "Continue anyway" : "Continue"}</Button>
      </div>
    </main>
  );
}
