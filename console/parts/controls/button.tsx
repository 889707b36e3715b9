import type { LucideIcon } from "lucide-react";
import type { ComponentProps } from "react";

type Props = ComponentProps<"button">;
type IconProps = Props & { icon: LucideIcon; label: string };

/** It does not submit a form. */
export function Button({ className = "", ...rest }: Props) {
  return <button type="button" className={`button ${className}`} {...rest} />;
}

export function IconButton({ icon: Icon, label, className = "", ...rest }: IconProps) {
  return (
    <Button className={`icon ${className}`} aria-label={label} title={label} {...rest}>
      <Icon />
    </Button>
  );
}
