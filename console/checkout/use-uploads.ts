import { useMutation } from "@tanstack/react-query";
import { uploadFile } from "../api/files.ts";
import { refresh } from "../api/queries.ts";
import { refusedWith } from "../api/request.ts";

export type Uploads = ReturnType<typeof useUploads>;

/** Its data has a sentence for each file that was not stored. The session's page keeps it, so that outlasts a look at another tab. */
export function useUploads(sessionId: string) {
  return useMutation({
    mutationFn: async ({ folder, files }: { folder: string[]; files: File[] }) => {
      const failures: string[] = [];
      for (const file of files) {
        await uploadOrAsk(sessionId, folder, file).catch(({ message }: Error) =>
          failures.push(`${file.name} was not uploaded. ${message}`),
        );
      }
      return failures;
    },
    onSettled: () => refresh("files"),
  });
}

async function uploadOrAsk(sessionId: string, folder: string[], file: File): Promise<void> {
  await uploadFile(sessionId, folder, file).catch(async (error: unknown) => {
    if (!refusedWith(error, "file_exists")) throw error;
    if (confirm(`Replace ${file.name}?`)) await uploadFile(sessionId, folder, file, { replaces: true });
  });
}
