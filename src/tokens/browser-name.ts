/** A real browser's User-Agent is far shorter, and the parser's time grows faster than the length. */
const MAX_LENGTH = 512;

/** Such as "Firefox on Windows". The caller writes the User-Agent, so only names that the parser knows are used. */
export async function browserName(userAgent: string | undefined): Promise<string | undefined> {
  if (!userAgent) return undefined;
  const { parse, BROWSER_MAP, OS_MAP } = await import("bowser");
  const { browser, os } = parse(userAgent.slice(0, MAX_LENGTH));
  const application = Object.values(BROWSER_MAP).find((name) => name === browser.name);
  const system = Object.values(OS_MAP).find((name) => name === os.name);
  return system ? `${application ?? "A browser"} on ${system}` : application;
}
