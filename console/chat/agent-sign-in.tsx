import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import type { AgentChatClient, ChatSnapshot } from "../../client/index.ts";
import { Button } from "../parts/controls/button.tsx";
import { Fold } from "../parts/controls/fold.tsx";
import { Notice } from "../parts/notice.tsx";

interface Props {
  client: AgentChatClient;
  methods: NonNullable<ChatSnapshot["authMethods"]>;
  onDone(): void;
}

export function AgentSignIn({ client, methods, onDone }: Props) {
  const [meta, setMeta] = useState("");
  const { mutate, error, isPending } = useMutation({
    mutationFn: async (id: string) => {
      await client.authenticate(id, parseMeta(meta));
      onDone();
    },
  });
  return (
    <section className="card stack" aria-label="Sign in to the agent">
      <div>
        <h2>The agent wants you to sign in</h2>
        <p className="muted">
          {methods.length > 0 ? "Choose one of its methods." : "It offers no way to do so here."} The operator
          can also give it a key in the config.
        </p>
      </div>
      <div className="row wrap">
        {methods.map(({ id, name, description }) => (
          <Button key={id} title={description ?? undefined} disabled={isPending} onClick={() => mutate(id)}>
            {name}
          </Button>
        ))}
      </div>
      <Fold className="aside" summary="If the method needs a key">
        <label className="field">
          Its _meta, as JSON
          <input
            type="password"
            autoComplete="off"
            placeholder='{"api-key": "…"}'
            value={meta}
            onChange={({ target }) => setMeta(target.value)}
          />
        </label>
      </Fold>
      <Notice error={error} />
    </section>
  );
}

function parseMeta(text: string): Record<string, unknown> | undefined {
  try {
    return text.trim() ? JSON.parse(text) : undefined;
  } catch {
    // The parser's own message would quote the key.
    throw new Error('That is not JSON. Write it as {"name": "value"}.');
  }
}
