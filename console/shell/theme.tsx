import { SunMoon } from "lucide-react";
import { IconButton } from "../parts/controls/button.tsx";

const KEY = "acp-gateway.theme";

export function ThemeButton() {
  return <IconButton icon={SunMoon} label="Switch light and dark" onClick={switchTheme} />;
}

export function applyTheme(): void {
  document.documentElement.dataset.theme = localStorage.getItem(KEY) ?? "system";
}

/** Switching back to the system's theme follows the system again. */
function switchTheme(): void {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem(KEY) ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, next);
  applyTheme();
}
