import type { Message } from "./messages.ts";

/** Slack takes 3,000 characters in a block, and an escape is up to five. */
const LONGEST_LINE = 500;
const ESCAPES: Record<string, string> = { "&": "&amp;", "<": "&lt;", ">": "&gt;" };

/** The body for an incoming webhook. All but the link is `plain_text`, in which Slack reads no mention, link or markup. */
export function slackBody({ headline, details }: Message, url: string): object {
  const plain = (line: string) => ({
    type: "section",
    text: { type: "plain_text", text: escaped(line.slice(0, LONGEST_LINE)), emoji: false },
  });
  const link = `<${escaped(url)}|Open the console>`;
  return {
    // For a phone's lock screen, and for chats that take Slack's webhooks and show no blocks.
    text: `${escaped(headline)} ${link}`,
    blocks: [
      ...[headline, ...details].map(plain),
      { type: "section", text: { type: "mrkdwn", text: link, verbatim: true } },
    ],
    unfurl_links: false,
  };
}

function escaped(text: string): string {
  return text.replace(/[&<>]/g, (sign) => ESCAPES[sign] ?? sign);
}
