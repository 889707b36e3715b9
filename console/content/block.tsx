import type { ContentBlock, EmbeddedResource } from "@agentclientprotocol/sdk";
import { Paperclip } from "lucide-react";
import { Code } from "./code.tsx";
import { Plain } from "./plain.tsx";

export const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/** An image is drawn only from its own bytes, never from its `uri`. */
export function Block({ content }: { content: ContentBlock }) {
  if (content.type === "text") return <Plain text={content.text} />;
  if (content.type === "resource") return <Resource resource={content.resource} />;
  if (content.type === "resource_link") return <Name>{content.name}</Name>;
  return (
    (content.type === "image" && pictureOf(content.mimeType, content.data)) || <Name>{content.type}</Name>
  );
}

function Resource({ resource }: Pick<EmbeddedResource, "resource">) {
  return (
    <div className="resource">
      <Name>{resource.uri}</Name>
      {"text" in resource ? (
        <Code text={resource.text} language={resource.uri.split(".").at(-1)} />
      ) : (
        pictureOf(resource.mimeType ?? "", resource.blob)
      )}
    </div>
  );
}

function Name({ children }: { children: string }) {
  return (
    <p className="row muted">
      <Paperclip /> {children}
    </p>
  );
}

function pictureOf(mimeType: string, data: string) {
  if (!data || !IMAGE_TYPES.includes(mimeType)) return undefined;
  return <img className="picture" src={`data:${mimeType};base64,${data}`} alt="Attachment" />;
}
