import { useMutation } from "@tanstack/react-query";
import { Download, File as FileIcon, Upload } from "lucide-react";
import { Fragment, useRef } from "react";
import type { Session } from "../../client/sessions.ts";
import { filePath, SLOW_MS, useFileOrFolder } from "../api/checkouts.ts";
import { refresh } from "../api/queries.ts";
import { request } from "../api/request.ts";
import { Code } from "../content/code.tsx";
import { Button } from "../parts/controls/button.tsx";
import { FileInput } from "../parts/controls/file-input.tsx";
import { download } from "../parts/download.ts";
import { Empty } from "../parts/empty.tsx";
import { Notice } from "../parts/notice.tsx";
import { Working } from "../parts/working.tsx";
import { sessionLink, useParameters } from "../shell/route.ts";
import { Entries } from "./entries.tsx";

/** What is in the session's folder, which need not be a checkout. */
export function Files({ session: { id, checkout }, isOwn }: { session: Session; isOwn: boolean }) {
  const names = (useParameters()[0].path ?? "").split("/").filter(Boolean);
  const path = names.join("/");
  const { data: found, error, refetch } = useFileOrFolder(id, names);
  const picker = useRef<HTMLInputElement>(null);
  const linkTo = (parts: string[]) => sessionLink(id, "files", { path: parts.join("/") });

  const save = useMutation({
    mutationFn: async (parts: string[]) => {
      const response = await request(filePath(id, parts), { timeout: SLOW_MS });
      download(String(parts.at(-1)), await response.blob());
    },
  });
  const upload = useMutation({
    mutationFn: async (files: File[]) => {
      for (const body of files) {
        const exists = found?.type === "folder" && found.entries.some(({ name }) => name === body.name);
        if (exists && !confirm(`Replace ${body.name}?`)) continue;
        await request(filePath(id, [...names, body.name]), { method: "PUT", body, timeout: SLOW_MS });
      }
    },
    onSettled: () => refresh("files"),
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
          <Button disabled={upload.isPending} onClick={() => picker.current?.click()}>
            <Upload /> Upload
          </Button>
        )}
        <FileInput ref={picker} onFiles={upload.mutate} />
      </div>
      <Notice error={upload.error ?? save.error} />
      <Notice error={error} retry={refetch} />
      {upload.isPending && <Working>Uploading…</Working>}
      {found?.type === "file" &&
        (found.text === undefined ? (
          <Empty icon={FileIcon} title="This file is binary, or too large to show">
            Download it to open it.
          </Empty>
        ) : (
          <Code text={found.text} language={path.split(".").at(-1)} />
        ))}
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
