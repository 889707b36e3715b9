import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { connect } from "../support/clients/client.ts";
import { scratch, serve, until } from "../support/gateway.ts";
import { systemProgram } from "../support/system-programs.ts";

const mkfs = systemProgram("mkfs.ext4");

test.runIf(mkfs)("a turn reaches the disk without waiting for the kernel to write it", async ({ skip }) => {
  if (!process.env.CI) skip(process.getuid() !== 0, "mounting an image needs root");
  // The image holds what a power cut would leave. Only the gateway sees it mounted.
  const [image, node, disk] = [join(scratch(), "image"), join(scratch(), "node"), scratch()];
  execFileSync(mkfs, ["-q", image, "128m"]);
  const { execPath } = process;
  const start = `mount -o loop ${image} ${disk} && exec ${execPath} "$@"`;
  writeFileSync(node, `#!/bin/sh\nexec unshare --mount sh -c '${start}' sh "$@"\n`, { mode: 0o755 });
  process.execPath = node;
  const gateway = await serve({ dataDir: disk, agents: { mock: {} } }).finally(() => {
    process.execPath = execPath;
  });

  const client = await connect(gateway);
  await client.prompt(await client.newSession(), "heliotrope");
  // The kernel would take about half a minute.
  await until(() => expect(readFileSync(image).includes("heliotrope")).toBe(true), 10_000);
});
