const WIDTH = 300;
const HEIGHT = 48;

interface Props {
  name: string;
  /** The latest reading, in words. */
  reading: string;
  values: number[];
  /** The least that the top of the plot stands for. */
  ceiling?: number;
}

export function Plot({ name, reading, values, ceiling = 1 }: Props) {
  const top = Math.max(ceiling, ...values) * 1.1;
  const series = values.length === 1 ? [...values, ...values] : values;
  const points = series
    .map((value, index) => `${(index / (series.length - 1)) * WIDTH},${HEIGHT * (1 - value / top)}`)
    .join(" ");
  return (
    <figure className="plot">
      <figcaption>
        <span className="muted">{name}</span> <span>{reading}</span>
      </figcaption>
      <svg viewBox={`0 0 ${WIDTH} ${HEIGHT}`} preserveAspectRatio="none" aria-hidden="true">
        <polygon points={`0,${HEIGHT} ${points} ${WIDTH},${HEIGHT}`} />
        <polyline points={points} />
      </svg>
    </figure>
  );
}
