import { Download, File, FileSymlink, Folder, FolderOpen } from "lucide-react";
import type { Listing } from "../../client/sessions.ts";
import { sizeText } from "../../client/wording.ts";
import { IconButton } from "../parts/controls/button.tsx";
import { singleClick } from "../parts/controls/single-click.ts";
import { Empty } from "../parts/empty.tsx";
import { useMore } from "../parts/use-more.tsx";

const ENTRIES_AT_ONCE = 500;
const ICONS = { file: File, folder: Folder, link: FileSymlink };

interface Props extends Listing {
  linkTo(name: string): string;
  onDownload(name: string): void;
}

export function Entries({ entries, truncated, linkTo, onDownload }: Props) {
  const foldersFirst = entries.toSorted((a, b) => Number(b.type === "folder") - Number(a.type === "folder"));
  const { shown, more } = useMore(foldersFirst, ENTRIES_AT_ONCE);
  if (entries.length === 0) {
    return (
      <Empty icon={FolderOpen} title="This folder is empty">
        Sensitive files are not listed.
      </Empty>
    );
  }
  return (
    <>
      <ul className="card entries">
        {shown.map(({ name, type, size }) => {
          const Icon = ICONS[type];
          return (
            <li key={name} className="row">
              <a className="row grow" href={linkTo(name)} onClick={singleClick()}>
                <Icon className="muted" /> {name}
              </a>
              {type === "file" && (
                <>
                  <small>{sizeText(size)}</small>
                  <IconButton icon={Download} label={`Download ${name}`} onClick={() => onDownload(name)} />
                </>
              )}
            </li>
          );
        })}
      </ul>
      {more || (truncated && <small>This folder has more than can be listed.</small>)}
    </>
  );
}
