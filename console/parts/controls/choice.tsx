interface Props {
  label: string;
  value: string | number;
  options: readonly { id: string | number; name: string; description?: string }[];
  onChoose(value: string): void;
}

export function Choice({ label, value, options, onChoose }: Props) {
  return (
    <select aria-label={label} title={label} value={value} onChange={({ target }) => onChoose(target.value)}>
      {options.map(({ id, name, description }) => (
        <option key={id} value={id} title={description}>
          {name}
        </option>
      ))}
    </select>
  );
}
