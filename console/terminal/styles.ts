/**
 * xterm writes <style> elements and `style` attributes, which the content security policy refuses. Until the returned
 * function is called, the document makes elements that set the same through the CSSOM, which the policy allows.
 * xterm's `documentOverride` would not do, since its rows and its scrollbar take the real document.
 */
export function redirectInlineStyles(): () => void {
  const sheets: CSSStyleSheet[] = [];
  const create = document.createElement.bind(document);
  const createElement = (tag: string, options?: ElementCreationOptions): HTMLElement => {
    if (tag === "span") return Object.assign(create(tag), { setAttribute });
    if (tag !== "style") return create(tag, options);
    const sheet = new CSSStyleSheet();
    sheets.push(sheet);
    document.adoptedStyleSheets.push(sheet);
    return Object.defineProperty(create("template"), "textContent", { set: (css) => sheet.replaceSync(css) });
  };
  Object.assign(document, { createElement });
  return () => {
    Reflect.deleteProperty(document, "createElement");
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter((sheet) => !sheets.includes(sheet));
  };
}

function setAttribute(this: HTMLElement, name: string, value: string): void {
  if (name === "style") this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
}
