import { FolderGit2, GitBranch } from "lucide-react";
import { useRepositories } from "../api/checkouts.ts";
import { Choice } from "../parts/controls/choice.tsx";
import { useParameters } from "../shell/route.ts";

/** The repository and ref that the page's address names. With neither, agents work in the workspace. */
export function useCheckoutChoice(): { repository?: string; ref?: string } {
  const [{ repository, ref }] = useParameters();
  return repository ? { repository, ref: ref?.trim() || undefined } : {};
}

export function RepositoryPicker() {
  const [{ repository = "", ref = "" }, set] = useParameters();
  const known = useRepositories()?.map(({ name }) => name) ?? [];
  const names = [...new Set([...known, repository])].filter(Boolean);
  if (names.length === 0) return null;
  return (
    <>
      <span className="labelled">
        <FolderGit2 />
        <Choice
          label="Repository"
          value={repository}
          options={[{ id: "", name: "No repository" }, ...names.map((name) => ({ id: name, name }))]}
          onChoose={(name) => set({ repository: name, ref: "", folder: "" })}
        />
      </span>
      {repository && (
        <label className="labelled" title="A branch, tag or commit">
          <GitBranch />
          <input
            aria-label="Ref"
            placeholder="Default branch"
            autoCapitalize="off"
            spellCheck={false}
            value={ref}
            onChange={({ target }) => set({ ref: target.value })}
          />
        </label>
      )}
    </>
  );
}
