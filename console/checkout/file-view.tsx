import { File as FileIcon } from "lucide-react";
import { useState } from "react";
import type { FileContent } from "../api/files.ts";
import { Code } from "../content/code.tsx";
import { Empty } from "../parts/empty.tsx";

/** An SVG is both an image and text. */
export function FileView({ name, text, image }: FileContent & { name: string }) {
  const [broken, setBroken] = useState<string>();
  const isImage = image !== undefined && image !== broken;
  if (!isImage && text === undefined) {
    return (
      <Empty icon={FileIcon} title="This file is binary, or too large to show">
        Download it to open it.
      </Empty>
    );
  }
  return (
    <>
      {isImage && <img className="preview" src={image} alt={name} onError={() => setBroken(image)} />}
      {text !== undefined && (!isImage || /\.svg$/i.test(name)) && (
        <Code text={text} language={name.split(".").at(-1)} />
      )}
    </>
  );
}
