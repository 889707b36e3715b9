import { useMutation } from "@tanstack/react-query";
import type { ChatSnapshot, Choices } from "../../client/index.ts";
import type { WhenBusy } from "../../client/sessions.ts";
import { Choice } from "../parts/controls/choice.tsx";
import { tokens } from "../usage/amounts.ts";

interface Props {
  label: string;
  choices?: Choices;
  onChoose(id: string): Promise<unknown>;
}

export function Picker({ label, choices, onChoose }: Props) {
  const { mutate, isPending, variables } = useMutation({ mutationFn: (id: string) => onChoose(id) });
  if (!choices?.available.length) return null;
  const { available } = choices;
  // A message that is sent now waits for the change, so this is what it will run on.
  const current = isPending ? variables : choices.current;
  const isListed = available.some(({ id }) => id === current);
  const options = isListed ? available : [{ id: current, name: current }, ...available];
  return <Choice label={label} value={current} options={options} onChoose={mutate} />;
}

const WHEN_BUSY: { id: WhenBusy; name: string; description: string }[] = [
  { id: "queue", name: "Queue", description: "It gets a turn of its own, after this one" },
  {
    id: "steer",
    name: "Steer",
    description: "It joins this turn if the agent can be steered, and is queued if not",
  },
];

export function WhenBusyChoice({ value, onChoose }: { value: WhenBusy; onChoose(value: WhenBusy): void }) {
  return (
    <Choice
      label="During a turn"
      value={value}
      options={WHEN_BUSY}
      onChoose={(id) => onChoose(id as WhenBusy)}
    />
  );
}

export function Usage({ usage }: Pick<ChatSnapshot, "usage">) {
  if (!usage) return null;
  const { used, size } = usage;
  return (
    <small className="usage" title="The context window">
      {tokens(used)} of {tokens(size)} tokens
    </small>
  );
}
