import { useMutation } from "@tanstack/react-query";
import { Download, Upload } from "lucide-react";
import { Fragment, useRef } from "react";
import type { Session } from "../../client/sessions.ts";
import { downloadFile, useFileOrFolder } from "../api/files.ts";
import { Button } from "../parts/controls/button.tsx";
import { FileInput } from "../parts/controls/file-input.tsx";
import { download } from "../parts/download.ts";
import { Notice } from "../parts/notice.tsx";
import { Working } from "../parts/working.tsx";
import { sessionLink, useParameters } from "../shell/route.ts";
import { Entries } from "./entries.tsx";
import { FileView } from "./file-view.tsx";
import type { Uploads } from "./use-uploads.ts";

interface Props {
  session: Session;
  isOwn: boolean;
  uploads: Uploads;
}

/** What is in the session's folder, which need not be a checkout. */
export function Files({ session: { id, checkout }, isOwn, uploads }: Props) {
  const names = (useParameters()[0].path ?? "").split("/").filter(Boolean);
  const path = names.join("/");
  const { data: found, error, refetch } = useFileOrFolder(id, names);
  const picker = useRef<HTMLInputElement>(null);
  const linkTo = (parts: string[]) => sessionLink(id, "files", { path: parts.join("/") });

  const save = useMutation({
    mutationFn: async (parts: string[]) => download(String(parts.at(-1)), await downloadFile(id, parts)),
  });

  return (
    <div className="page">
      <div className="row">
        <nav className="grow crumbs" aria-label="Path">
          {[checkout?.repository ?? "Files", ...names].map((name, depth) => (
            <Fragment key={depth}>
              {depth > 0 && <span className="muted"> / </span>}
              {depth < names.length ? <a href={linkTo(names.slice(0, depth))}>{name}</a> : <b>{name}</b>}
            </Fragment>
          ))}
        </nav>
        {found?.type === "file" && (
          <Button disabled={save.isPending} onClick={() => save.mutate(names)}>
            <Download /> Download
          </Button>
        )}
        {found?.type === "folder" && isOwn && (
          <Button disabled={uploads.isPending} onClick={() => picker.current?.click()}>
            <Upload /> Upload
          </Button>
        )}
        <FileInput ref={picker} onFiles={(files) => uploads.mutate({ folder: names, files })} />
      </div>
      <Notice error={uploads.data?.join("\n")} />
      <Notice error={save.error} />
      <Notice error={error} retry={refetch} />
      {uploads.isPending && <Working>Uploading…</Working>}
      {found?.type === "file" && <FileView name={String(names.at(-1))} {...found} />}
      {found?.type === "folder" && (
        <Entries
          key={path}
          {...found}
          linkTo={(name) => linkTo([...names, name])}
          onDownload={(name) => save.mutate([...names, name])}
        />
      )}
    </div>
  );
}
