import { FitAddon } from "@xterm/addon-fit";
import { type ITheme, Terminal } from "@xterm/xterm";
import "@xterm/xterm/css/xterm.css";
import { type OpenChannel, openChannel } from "../../client/channel/open.ts";
import { routeOf } from "../../client/chat/http.ts";
import { GATEWAY_URL, sessionPath } from "../api/request.ts";
import { savedToken } from "../api/token.ts";
import { redirectInlineStyles } from "./styles.ts";

/** The escape sequence that makes text a link. */
const OSC_LINK = 8;
/** Each of xterm's colours, and the page's variable that gives it. */
const COLOURS = {
  background: "page",
  foreground: "text",
  cursor: "text",
  cursorAccent: "page",
  selectionBackground: "edge",
  red: "bad",
  green: "good",
  yellow: "warn",
  blue: "name",
  magenta: "keyword",
  cyan: "accent",
} satisfies ITheme;

export interface Screen {
  channel: OpenChannel;
  focus(): void;
  close(): void;
}

/** Draws a terminal in the element, and joins it to a new shell. Nothing that the shell prints acts on the page. */
export function openScreen(element: HTMLElement, sessionId: string): Screen {
  const terminal = new Terminal({
    fontFamily: getComputedStyle(element).getPropertyValue("--mono"),
    fontSize: 13,
    lineHeight: 1.15,
    scrollback: 5000,
    // Programs choose their colours for a dark screen.
    minimumContrastRatio: 4.5,
    theme: themeOf(element),
  });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  terminal.parser.registerOscHandler(OSC_LINK, () => true);
  terminal.attachCustomKeyEventHandler((event) => !isForBrowser(event, terminal));
  const removeStyles = redirectInlineStyles();
  terminal.open(element);
  const fitIfShown = () => element.offsetWidth > 0 && fit.fit();
  fitIfShown();

  const size = () => ({ columns: terminal.cols, rows: terminal.rows });
  const channel = openChannel(routeOf(GATEWAY_URL, `${sessionPath(sessionId)}/shell`, size()), {
    token: savedToken(),
    onData: (bytes, done) => terminal.write(bytes, done),
  });
  const resize = () => channel.send({ type: "resize", ...size() });
  const stopInput = () => {
    terminal.options.disableStdin = true;
  };
  terminal.onData((text) => channel.write(new TextEncoder().encode(text)));
  terminal.onBinary((text) => channel.write(Uint8Array.from(text, (char) => char.charCodeAt(0))));
  terminal.onResize(resize);
  // The window may have changed while the session woke.
  channel.ready
    .then(resize)
    .then(() => channel.done)
    .then(stopInput, stopInput);

  const sizes = new ResizeObserver(fitIfShown);
  sizes.observe(element);
  const repaint = () => {
    terminal.options.theme = themeOf(element);
  };
  const chosenTheme = new MutationObserver(repaint);
  chosenTheme.observe(document.documentElement, { attributeFilter: ["data-theme"] });
  const systemTheme = matchMedia("(prefers-color-scheme: dark)");
  systemTheme.addEventListener("change", repaint);

  return {
    channel,
    focus: () => terminal.focus(),
    close() {
      channel.close();
      sizes.disconnect();
      chosenTheme.disconnect();
      systemTheme.removeEventListener("change", repaint);
      terminal.dispose();
      removeStyles();
    },
  };
}

/** Shift+Tab is a keyboard's way out, and Ctrl+C copies while text is selected. */
function isForBrowser({ key, shiftKey, ctrlKey }: KeyboardEvent, terminal: Terminal): boolean {
  return (key === "Tab" && shiftKey) || (key === "c" && ctrlKey && terminal.hasSelection());
}

/** xterm cannot read `light-dark()`, so the browser works out each colour. */
function themeOf(element: HTMLElement): ITheme {
  const theme = Object.entries(COLOURS).map(([name, variable]) => {
    element.style.color = `var(--${variable})`;
    return [name, getComputedStyle(element).color];
  });
  element.style.color = "";
  return Object.fromEntries(theme);
}
