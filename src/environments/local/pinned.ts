/** Node has no openat(2). A path through the open descriptor stays in its folder in the same way. */
export function pinned({ fd }: { fd: number }, folder: string): string {
  return process.platform === "linux" ? `/proc/${process.pid}/fd/${fd}` : folder;
}
