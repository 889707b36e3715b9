import { defineConfig } from "vite";

export default defineConfig({
  // Relative, so that a proxy can serve the gateway under any path.
  base: "./",
  logLevel: "warn",
  build: {
    outDir: "../dist/console",
    emptyOutDir: true,
    // The CSP refuses fonts in data: URLs.
    assetsInlineLimit: 0,
    chunkSizeWarningLimit: 1000,
    reportCompressedSize: false,
    license: { fileName: "licenses.md" },
    // "use client" means nothing without server rendering.
    rolldownOptions: { checks: { moduleLevelDirective: false } },
  },
});
