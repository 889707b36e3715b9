import { useMutation, useQuery } from "@tanstack/react-query";
import type { Session } from "../../client/sessions.ts";
import { SLOW_MS } from "./checkouts.ts";
import { queryClient, refresh } from "./queries.ts";
import { read, sessionPath } from "./request.ts";

/** In place of a name: all who may use the session's repository. */
export const EVERYONE = "*";

type Viewers = { users: string[] };

export function useViewers(id: string) {
  return useQuery({ queryKey: ["viewers", id], queryFn: () => readViewers(id) });
}

/** It changes the list as it is now, since one from earlier would bring back a viewer whom another tab has removed. */
export function useChangeViewers(id: string) {
  return useMutation({
    mutationFn: async (change: (users: string[]) => string[]) => {
      const json = { users: change(await readViewers(id)) };
      const { users } = await read<Viewers>(`${sessionPath(id)}/viewers`, { method: "PUT", json });
      await queryClient.invalidateQueries({ queryKey: ["people"] });
      queryClient.setQueryData(["viewers", id], users);
    },
  });
}

export function useCopy(id: string) {
  return useMutation({
    mutationFn: () => read<Session>(`${sessionPath(id)}/copy`, { method: "POST", timeout: SLOW_MS }),
    onSuccess: () => refresh("sessions"),
  });
}

async function readViewers(id: string): Promise<string[]> {
  return (await read<Viewers>(`${sessionPath(id)}/viewers`)).users;
}
