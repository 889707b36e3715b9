import { closeSync, constants, mkdirSync, openSync, realpathSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { realPath } from "../../src/files/real-path.ts";
import { openGate, refusal, touching } from "../support/gate.ts";

test("on random trees with links, the checker agrees with what opening the path touches", () => {
  const name = fc.constantFrom("a", "b", "c");
  const route = fc.array(fc.constantFrom("a", "b", "c", "..", "..", ".", "", "work", "work2"), {
    minLength: 1,
    maxLength: 4,
  });
  const entry = fc.record({
    at: fc.tuple(fc.constantFrom("work", "work", "work2"), fc.array(name, { minLength: 1, maxLength: 2 })),
    type: fc.constantFrom("folder", "folder", "file", "link", "link", "absolute link"),
    target: route,
  });
  const { root, gate, user } = openGate();
  const seen = { inside: 0, outside: 0, throughLink: 0 };
  let run = 0;

  const property = fc.property(
    fc.array(entry, { minLength: 4, maxLength: 12 }),
    fc.array(route, { minLength: 20, maxLength: 20 }),
    (entries, routes) => {
      // Deep enough that no chain of `..` in these trees leaves the scratch folder.
      const top = join(root, String(run++), "d/".repeat(24));
      const workspace = join(top, "work");
      for (const folder of ["work", "work2"]) mkdirSync(join(top, folder), { recursive: true });
      for (const { at, type, target } of entries) {
        const file = join(top, at[0], ...at[1]);
        const relative = `./${target.join("/")}`;
        attempt(() => {
          if (type === "folder") mkdirSync(file);
          else if (type === "file") writeFileSync(file, "", { flag: "wx" });
          else symlinkSync(type === "link" ? relative : `${top}/${relative}`, file);
        });
      }
      for (const segments of routes) {
        const named = `${workspace}/${segments.join("/")}`;
        const predicted = realPath(named);
        const allowed = attempt(() => gate.resolveCwd({ ...user, workspace }, named));
        attempt(() => closeSync(openSync(named, constants.O_WRONLY | constants.O_CREAT)));
        const touched = attempt(() => realpathSync.native(named));
        if (touched === undefined) continue;

        expect(predicted).toBe(touched);
        const inside = `${touched}/`.startsWith(`${workspace}/`);
        if (!inside) expect(allowed).toBeUndefined();
        else if (!segments.includes("..")) expect(allowed).toBe(touched);
        seen[inside ? "inside" : "outside"]++;
        if (touched !== join(named, ".").replace(/\/$/, "")) seen.throughLink++;
      }
    },
  );
  fc.assert(property, { seed: 7, numRuns: 120 });
  for (const count of Object.values(seen)) expect(count).toBeGreaterThan(25);
});

function attempt(action) {
  try {
    return action();
  } catch {
    return undefined;
  }
}

test.each([
  ...[".env", "app/.env.local", ".ENV", "line\nbreak/.env", ".git", ".git/config", "lib/.git/hooks/x"],
  ...["id_ed25519", "certs/server.key", ".ssh/config", ".aws/credentials", "deploy/secrets/db.txt"],
  ...["../work2/x", "..", "a/../../x", "~/notes", "nul\0", "a/".repeat(3000)],
])("reading path %# is denied, whatever the rules allow", async (path) => {
  const { decide } = openGate({ rules: [{ action: "allow" }], sensitivePaths: ["**/secrets/**"] });
  expect(await decide(touching("read", path))).toBe("deny");
});

test.each([
  ".github/ci.yml",
  ".gitignore",
  ".env.example",
  "id_rsa.pub",
  "..dots",
  "new/folder/file",
  "~draft",
])("%s is an ordinary file", async (path) => {
  expect(await openGate({ default: "allow" }).decide(touching("edit", path))).toBe("allow");
});

test.each([".gemini/settings.json", "app/.claude/settings.json", ".codex/config.toml", ".mcp.json"])(
  "%s can be read but not changed",
  async (path) => {
    const { decide } = openGate({ default: "allow" });
    expect(await decide(touching("read", path))).toBe("allow");
    for (const kind of ["edit", "delete", "move"]) expect(await decide(touching(kind, path))).toBe("deny");
  },
);

test("an exception lifts a sensitive path, but not the workspace's edge", async () => {
  const { decide, root } = openGate({ ordinaryPaths: ["test/**/*.pem", "/**/outside.txt"] });
  expect(await decide(touching("read", "test/tls/a.pem"))).toBe("allow");
  expect(await decide(touching("read", "a.pem"))).toBe("deny");
  expect(await decide(touching("read", join(root, "outside.txt")))).toBe("deny");
});

test("links lead neither out nor to a secret, and a link named as a secret is one", async () => {
  const { decide, root, workspace } = openGate({ default: "allow" });
  mkdirSync(join(workspace, "a/b"), { recursive: true });
  const links = {
    dangling: join(root, "new"),
    harmless: ".git/config",
    ".env": "a/values",
    loop: "loop",
    deep: "a/b",
  };
  for (const [name, target] of Object.entries(links)) symlinkSync(target, join(workspace, name));
  // The kernel keeps the last one inside, but a program that tidies the path first does not.
  for (const path of ["dangling", "harmless", ".env", "loop", "missing/../dangling", "deep/../../x"]) {
    expect(await decide(touching("edit", path)), path).toBe("deny");
  }
  expect(await decide(touching("edit", "deep/../x"))).toBe("allow");
});

test("a link that each process reads differently has no answer", () => {
  expect(realPath("/proc/self/cwd/x")).toBe(process.platform === "linux" ? undefined : "/proc/self/cwd/x");
});

test("a workspace that is itself a link is reached by both of its names", () => {
  const { gate, root, workspace, user } = openGate();
  symlinkSync(workspace, join(root, "alias"));
  const aliased = { ...user, workspace: join(root, "alias") };
  for (const cwd of ["/", ".", workspace, aliased.workspace])
    expect(gate.resolveCwd(aliased, cwd)).toBe(workspace);
});

test("the gateway's own files are denied inside a workspace, but a workspace in the data folder works", async () => {
  const { decide, current, root, workspace } = openGate({ ordinaryPaths: ["**"] });
  const base = current.config;
  current.config = { ...base, file: join(workspace, "gateway.yaml"), dataDir: join(workspace, "data") };
  expect(await decide(touching("read", "gateway.yaml"))).toBe("deny");
  expect(await decide(touching("read", "data/gateway.db"))).toBe("deny");
  expect(await decide(touching("read", "database.md"))).toBe("allow");
  current.config = { ...base, dataDir: root };
  expect(await decide(touching("read", "gateway.yaml"))).toBe("allow");
});

test("with no config file, an agent cannot write the one that the next start would read", () => {
  const { gate, user } = openGate();
  const resolve = (path) => () => gate.resolveCwd({ ...user, workspace: process.cwd() }, path);
  expect(resolve("gateway.yaml")).toThrow(refusal("path_denied"));
  expect(resolve("other.yaml")).not.toThrow();
});

test("a refused cwd names the workspace, is audited, and does not show what exists outside", () => {
  const { gate, user, root, workspace, audited } = openGate();
  writeFileSync(join(root, "present"), "");
  for (const cwd of ["../present/x", "../absent/x"]) {
    expect(() => gate.resolveCwd(user, cwd)).toThrow(`${cwd} is outside your workspace, ${workspace}.`);
  }
  expect(audited[0]).toMatchObject({ user: "owner", event: "path", decision: "deny" });
});

test("a session's folders must exist inside the workspace", () => {
  const { gate, user, root, workspace } = openGate();
  mkdirSync(join(workspace, "app"));
  writeFileSync(join(workspace, "file"), "");
  const setUp = (setup) => () => gate.checkSetup(user, "first", setup);
  expect(setUp({ cwd: "app", additionalDirectories: ["/"] })()).toEqual({
    cwd: join(workspace, "app"),
    additionalDirectories: [workspace],
  });
  for (const cwd of ["absent", "file", "file/x"]) expect(setUp({ cwd })).toThrow(refusal("invalid_params"));
  expect(setUp({ cwd: "/", additionalDirectories: [root] })).toThrow(refusal("path_denied"));
});
