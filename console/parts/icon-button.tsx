import type { LucideIcon } from "lucide-react";
import type { ComponentProps } from "react";

type Props = ComponentProps<"button"> & { icon: LucideIcon; label: string };

export function IconButton({ icon: Icon, label, className = "", ...rest }: Props) {
  return (
    <button type="button" className={`button icon ${className}`} aria-label={label} title={label} {...rest}>
      <Icon />
    </button>
  );
}
