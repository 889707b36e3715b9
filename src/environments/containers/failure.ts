import type { ContainerEnd } from "./engine.ts";

const NO_SHELL = /\/bin\/sh.*(no such file|not found)/i;
const NO_LIBRARY =
  /error while loading shared libraries|GLIBC(XX)?_[\d.]+' not found|Error (relocating|loading shared)/;
const NOT_FOUND = 127;

/** For a container that did not start, or ended before its guest had dialled. */
export function startFailure(
  image: string,
  { reason, output, exitCode, isOutOfMemory }: ContainerEnd,
): Error {
  const lastWords = output.trim().split("\n").slice(-5).join("\n");
  if (NO_SHELL.test(`${reason} ${output}`) && exitCode !== NOT_FOUND)
    return new Error(
      `The image ${image} has no /bin/sh. Use one with a shell, such as Debian's or Ubuntu's.`,
    );
  if (exitCode === NOT_FOUND || NO_LIBRARY.test(output)) {
    return new Error(
      `The image ${image} cannot run the gateway's Node, which needs glibc 2.28 or later and libstdc++. Use one that ` +
        `has those, such as Debian's or Ubuntu's. Alpine has musl in their place.\n${lastWords}`.trimEnd(),
    );
  }
  if (isOutOfMemory)
    return new Error("Its container ran out of memory as it started. Raise its limits.memory.");
  return new Error(`A container of ${image} did not start: ${reason}.\n${lastWords}`.trimEnd());
}

/** The engine's own error says what to do, unless the image is at fault. */
export function explainRefusal(image: string, error: unknown): unknown {
  const isImage = error instanceof Error && NO_SHELL.test(error.message);
  return isImage ? startFailure(image, { reason: error.message, output: "" }) : error;
}
