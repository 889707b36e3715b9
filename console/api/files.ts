import { useQuery } from "@tanstack/react-query";
import type { Listing } from "../../client/sessions.ts";
import { dataUrlOf } from "../parts/data-url.ts";
import { SLOW_MS, smallBody } from "./checkouts.ts";
import { request, sessionPath } from "./request.ts";

const MAX_IMAGE_BYTES = 10 * 2 ** 20;
/** By a file's extension. In an `img`, an SVG runs no script and fetches nothing. */
const IMAGE_TYPES = new Map(
  Object.entries({
    png: "png",
    jpg: "jpeg",
    jpeg: "jpeg",
    gif: "gif",
    webp: "webp",
    avif: "avif",
    bmp: "bmp",
    ico: "x-icon",
    svg: "svg+xml",
  }),
);

export interface FileContent {
  type: "file";
  /** Absent if it is binary, or too large to show. */
  text?: string;
  /** A `data:` URL, if its name says that it is an image. */
  image?: string;
}

export function useFileOrFolder(id: string, names: string[]) {
  return useQuery({
    queryKey: ["files", id, "path", names],
    queryFn: async (): Promise<({ type: "folder" } & Listing) | FileContent> => {
      const response = await request(filePath(id, names), { timeout: SLOW_MS });
      if (response.headers.get("content-type")?.includes("json"))
        return { type: "folder", ...(await response.json()) };
      const format = IMAGE_TYPES.get(names.at(-1)?.split(".").at(-1)?.toLowerCase() ?? "");
      const body = await smallBody(response, format ? MAX_IMAGE_BYTES : undefined);
      const image = body && format && (await dataUrlOf(new Blob([body], { type: `image/${format}` })));
      const text = await (body && (await smallBody(new Response(body))))?.text();
      return { type: "file", text: text?.includes("\0") ? undefined : text, image };
    },
    gcTime: 0,
  });
}

export async function downloadFile(id: string, names: string[]): Promise<Blob> {
  return (await request(filePath(id, names), { timeout: SLOW_MS })).blob();
}

/** Unless it `replaces`, a name that is taken is refused with `file_exists`. */
export function uploadFile(
  id: string,
  folder: string[],
  body: File,
  { replaces = false } = {},
): Promise<Response> {
  const headers = replaces ? undefined : { "if-none-match": "*" };
  return request(filePath(id, [...folder, body.name]), { method: "PUT", headers, body, timeout: SLOW_MS });
}

function filePath(id: string, names: string[]): string {
  return `${sessionPath(id)}/files/${names.map(encodeURIComponent).join("/")}`;
}
