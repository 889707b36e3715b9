import { createContext, useContext } from "react";

/** The folder of the session that is being drawn. */
export const Folder = createContext<string | undefined>(undefined);

/** A path outside the folder stays whole, so that it stands out. */
export function useShortPath(): (path: string) => string {
  const folder = useContext(Folder);
  return (path) => (folder && path.startsWith(`${folder}/`) ? path.slice(folder.length + 1) : path);
}
