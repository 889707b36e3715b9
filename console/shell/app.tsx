import { useMutation } from "@tanstack/react-query";
import { useEffect, useState } from "react";
import { useMe } from "../api/queries.ts";
import { failedWith } from "../api/request.ts";
import { finishSignIn, isBackFromIssuer } from "../api/sign-in.ts";
import { signOut, useIsSignedOut } from "../api/sign-out.ts";
import { savedToken } from "../api/token.ts";
import { Boundary } from "../parts/boundary.tsx";
import { Button } from "../parts/controls/button.tsx";
import { Notice } from "../parts/notice.tsx";
import { Brand } from "./brand.tsx";
import { Shell } from "./shell.tsx";
import { SignIn } from "./sign-in.tsx";
import { SigningOut } from "./signing-out.tsx";

export function App() {
  const isSignedOut = useIsSignedOut();
  if (isBackFromIssuer) return <BackFromIssuer />;
  return isSignedOut ? <SigningOut /> : <SignedInOrNot />;
}

function BackFromIssuer() {
  const { mutate, error } = useMutation({ mutationFn: finishSignIn });
  useEffect(() => mutate(), [mutate]);
  return error ? <SignIn failure={error} /> : <main className="gate muted">Signing in…</main>;
}

function SignedInOrNot() {
  const { data: me, error, refetch } = useMe();
  // A query that has no data forgets its error while it asks again, which would empty the page.
  const [lastError, setLastError] = useState(error);
  if (error && error !== lastError) setLastError(error);
  const failure = me ? error : lastError;
  if (failedWith(failure, 401)) return <SignIn />;
  if (failedWith(failure, 403) && savedToken()) return <SignIn failure={failure ?? undefined} />;
  if (!me) return failure && <CannotOpen error={failure} retry={refetch} />;
  return (
    <Boundary fallback={<CannotOpen error="It could not be drawn." retry={() => location.reload()} />}>
      <Shell me={me} />
    </Boundary>
  );
}

function CannotOpen({ error, retry }: { error: Error | string; retry(): void }) {
  return (
    <main className="gate">
      <div className="card stack">
        <Brand />
        <h1>The console cannot open</h1>
        <Notice error={error} retry={retry} />
        {savedToken() && <Button onClick={signOut}>Sign out</Button>}
      </div>
    </main>
  );
}
