import { useMe } from "../api/queries.ts";
import { failedWith } from "../api/request.ts";
import { Notice } from "../parts/notice.tsx";
import { Shell } from "./shell.tsx";
import { SignIn } from "./sign-in.tsx";

export function App() {
  const { data: me, error, refetch } = useMe();
  if (failedWith(error, 401)) return <SignIn />;
  if (me) return <Shell me={me} />;
  if (!error) return null;
  return (
    <main className="gate">
      <Notice error={error} retry={refetch} />
    </main>
  );
}
