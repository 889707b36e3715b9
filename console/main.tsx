import { QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import { queryClient } from "./api/queries.ts";
import { App } from "./shell/app.tsx";
import { applyTheme } from "./shell/theme.tsx";
import "@fontsource-variable/inter/wght.css";
import "./styles/index.css";

applyTheme();
createRoot(document.getElementById("root") as HTMLElement).render(
  <QueryClientProvider client={queryClient}>
    <App />
  </QueryClientProvider>,
);
