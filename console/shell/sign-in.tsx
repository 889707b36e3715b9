import { useMutation } from "@tanstack/react-query";
import { failedWith, request } from "../api/request.ts";
import { savedToken, saveToken } from "../api/token.ts";
import { Notice } from "../parts/notice.tsx";
import { Brand } from "./brand.tsx";

export function SignIn() {
  const { mutate, error, isPending } = useMutation({ mutationFn: signIn });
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
            {savedToken() ? "Your token is no longer valid. " : ""}Use a token from the gateway's operator.
          </p>
        </div>
        <label className="field">
          Token
          {/* biome-ignore lint/a11y/noAutofocus: it is the page's only task */}
          <input name="token" type="password" autoComplete="current-password" required autoFocus />
        </label>
        <label className="row">
          <input name="remember" type="checkbox" /> Stay signed in on this device
        </label>
        <Notice error={error} />
        <button type="submit" className="button primary" disabled={isPending}>
          Sign in
        </button>
      </form>
    </main>
  );
}

async function signIn(form: FormData): Promise<void> {
  const token = String(form.get("token"))
    .trim()
    .replace(/^bearer\s+/i, "");
  if (/[^ -~]/.test(token))
    throw new Error("This holds a character that no token has. Copy the token again.");
  await request("/v2/me", { token }).catch((error) => {
    throw failedWith(error, 401) ? new Error("This token is unknown or has expired.") : error;
  });
  saveToken(token, { remember: form.has("remember") });
  // A fresh page holds nothing of the user before.
  location.reload();
}
