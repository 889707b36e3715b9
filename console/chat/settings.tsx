import type { ChatSnapshot, Choices } from "../../client/index.ts";
import { Choice } from "../parts/controls/choice.tsx";
import { tokens } from "../usage/amounts.ts";

interface Props {
  label: string;
  choices?: Choices;
  onChoose(id: string): void;
}

export function Picker({ label, choices, onChoose }: Props) {
  if (!choices?.available.length) return null;
  const { current, available } = choices;
  const isListed = available.some(({ id }) => id === current);
  const options = isListed ? available : [{ id: current, name: current }, ...available];
  return <Choice label={label} value={current} options={options} onChoose={onChoose} />;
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
