import { useMutation, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import type { Token } from "../../client/tokens.ts";
import { queryClient } from "./queries.ts";
import { read, request } from "./request.ts";

const queryKey = ["tokens"];
const onSettled = () => queryClient.invalidateQueries({ queryKey });

export function useTokens() {
  return useQuery({ queryKey, queryFn: async () => (await read<{ tokens: Token[] }>("/v2/tokens")).tokens });
}

export function useCreateToken() {
  const mutationKey = ["create-token"];
  const creation = useMutation({
    mutationKey,
    mutationFn: (json: object) => read<Token & { token: string }>("/v2/tokens", { method: "POST", json }),
    onSettled,
    // Its answer holds the secret.
    gcTime: 0,
  });
  // A second click can come before `isPending` has disabled the button.
  const create = (fields: object) => queryClient.isMutating({ mutationKey }) || creation.mutate(fields);
  return { ...creation, create };
}

/** Several can be under way, and each can fail. `failures` has each token's latest, by its id. */
export function useRevokeToken(onRevoked: (id: string) => void) {
  const [failures, setFailures] = useState<Record<string, string>>({});
  const { mutate } = useMutation({
    mutationFn: ({ id }: Token) => request(`/v2/tokens/${id}`, { method: "DELETE" }),
    onMutate: ({ id }) => setFailures(({ [id]: _, ...others }) => others),
    onError: ({ message }, { id }) => setFailures((others) => ({ ...others, [id]: message })),
    onSuccess: (_, { id }) => onRevoked(id),
    onSettled,
  });
  return { revoke: mutate, failures };
}
