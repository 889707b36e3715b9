import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";

const DOCS = readdirSync("docs")
  .filter((name) => name.endsWith(".md"))
  .map((name) => join("docs", name));

test.for(["README.md", "CHANGELOG.md", ...DOCS])("each link in %s leads to a file and a heading", (page) => {
  const broken = linksOf(page).filter(
    ({ file, anchor }) => !existsSync(file) || (anchor && !anchorsOf(file).includes(anchor)),
  );
  expect(broken).toEqual([]);
});

test("the README links to every page", () => {
  const linked = linksOf("README.md").map(({ file }) => file);
  expect(DOCS.filter((page) => !linked.includes(page))).toEqual([]);
});

test("each file that the architecture names exists", () => {
  const folders = ["src", "routes", "client", "console", "scripts"];
  const tests = readdirSync("test")
    .filter((name) => name !== "programs")
    .map((name) => join("test", name));
  const files = [...folders, ...tests].flatMap((top) =>
    readdirSync(top, { recursive: true }).map((name) => `/${top}/${name}`),
  );
  const named = proseOf("docs/architecture.md").match(/(?<=`)[\w./-]+\.[jt]s(?=`)/g);
  expect(named.filter((name) => !files.some((file) => file.endsWith(`/${name}`)))).toEqual([]);
});

function proseOf(page: string): string {
  return readFileSync(page, "utf8").replace(/^```.*?^```/gms, "");
}

/** Links and pictures, less those to other sites. */
function linksOf(page: string) {
  return [...proseOf(page).matchAll(/\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)/g)].map(([, path, anchor]) => ({
    file: path ? join(dirname(page), path) : page,
    anchor,
  }));
}

/** As GitHub makes them from headings. */
function anchorsOf(page: string): string[] {
  return [...proseOf(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );
}
