import { execFileSync } from "node:child_process";
import { chmodSync, existsSync, readFileSync, renameSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { checkoutClient, withRepository } from "../support/checkouts.ts";
import { connect, script } from "../support/clients/client.ts";
import { scratch } from "../support/gateway.ts";
import { writeFiles } from "../support/servers/git-server.ts";
import { sharedUsers, TOKENS } from "../support/users.ts";

test("any session's files can be listed, read and written, within the path policy", async () => {
  const gateway = await sharedUsers();
  const id = await (await connect(gateway, { token: "owner" })).newSession();
  const [root, outside] = [gateway.workspaceOf("owner"), scratch()];
  writeFiles(root, { "run.sh": "old", ".env": "decoy", "docs/a b#é.txt": "hello" });
  writeFiles(outside, { "decoy.txt": "decoy" });
  chmodSync(join(root, "run.sh"), 0o755);
  symlinkSync(outside, join(root, "away"));
  symlinkSync(".env", join(root, "innocent"));
  execFileSync("mkfifo", [join(root, "docs/pipe")]);
  const call = (path, init) => gateway.fetch(`/v2/sessions/${id}/files/${path}`, { token: "owner", ...init });
  const put = (path, body, init) => call(path, { method: "PUT", body, ...init });
  const codeOf = async (response) => (await (await response).json()).code;

  expect(await (await call("")).json()).toEqual({
    entries: [
      { name: "docs", type: "folder", size: 0 },
      { name: "run.sh", type: "file", size: 3 },
    ],
  });
  const file = await call(`docs/${encodeURIComponent("a b#é.txt")}`, { token: "ops" });
  expect([file.headers.get("content-type"), await file.text()]).toEqual([
    "application/octet-stream",
    "hello",
  ]);

  const bytes = Buffer.from([0, 255, 10, 13]);
  expect((await put("new/deep/data.bin", bytes)).status).toBe(204);
  expect(readFileSync(join(root, "new/deep/data.bin"))).toEqual(bytes);
  await put("run.sh", "{ not json", { headers: { "content-type": "application/json" } });
  expect([readFileSync(join(root, "run.sh"), "utf8"), statSync(join(root, "run.sh")).mode & 0o777]).toEqual([
    "{ not json",
    0o755,
  ]);
  await put("empty");
  expect(statSync(join(root, "empty")).size).toBe(0);

  for (const path of [".env", "innocent", "away/decoy.txt", "..%2Fstranger", ".git/config", "a%00b"])
    expect([path, await codeOf(call(path)), await codeOf(put(path, "x"))]).toEqual([
      path,
      "path_denied",
      "path_denied",
    ]);
  expect(await codeOf(call("missing"))).toBe("file_not_found");
  for (const refused of [call("docs/pipe"), put("docs", "x"), put("", "x"), put("run.sh/below", "x")])
    expect(await codeOf(refused)).toBe("invalid_params");
  expect(await codeOf(call("run.sh", { token: "stranger" }))).toBe("session_not_found");
  expect(await codeOf(put("run.sh", "x", { token: "ops" }))).toBe("session_not_found");
  expect(await codeOf(gateway.fetch(`/v2/sessions/${id}/changes`, { token: "owner" }))).toBe("no_checkout");
});

test("a checkout is the root for the policy's paths and globs, unless it has become a link", async () => {
  const policy = { default: "deny", rules: [{ kind: "edit", path: "src/**", action: "allow" }] };
  const { client, open } = await withRepository({ policy });
  const [session, other] = [await open(), await open()];
  const edit = async (path) =>
    (await client.prompt(session.id, script(["permission", { kind: "edit", locations: [{ path }] }]))).text;
  expect(await edit(join(session.cwd, "src/b.txt"))).toBe("allow_once");
  expect(await edit(join(session.cwd, "a.txt"))).toBe("reject_once");
  expect(await edit(join(other.cwd, "src/b.txt"))).toBe("reject_once");
  expect(await session.json(`/files/..%2F${other.id}/a.txt`)).toMatchObject({ code: "path_denied" });

  const outside = scratch();
  writeFiles(outside, { "src/decoy.txt": "decoy" });
  renameSync(session.cwd, `${session.cwd}.moved`);
  symlinkSync(outside, session.cwd);
  expect(await session.json("/files/src/decoy.txt")).toMatchObject({ code: "path_denied" });
  expect((await session.undo({ turn: 1 })).detail).toContain("replaced by a link");
  await session.fetch("", { method: "DELETE" });
  expect(existsSync(join(outside, "src/decoy.txt"))).toBe(true);
});

test("a repository is only for its users, and a checkout's changes only for its owner and admins", async () => {
  const { gateway, repositories } = await withRepository({ auth: { tokens: TOKENS } });
  const app = { ...repositories.app, users: [gateway.nameOf("owner")] };
  await gateway.reload({ auth: { tokens: TOKENS }, repositories: { app } });
  await expect((await checkoutClient(gateway, "stranger")).open()).rejects.toMatchObject({
    data: { code: "unknown_repository" },
  });
  expect(await (await gateway.fetch("/v2/repositories", { token: "stranger" })).json()).toEqual({
    repositories: [],
  });

  const session = await (await checkoutClient(gateway, "owner")).open();
  const status = async (token, path, json) => (await session.fetch(path, { token, json })).status;
  expect([await status("ops", "/changes"), await status("stranger", "/changes")]).toEqual([200, 404]);
  expect([await status("ops", "/undo", {}), await status("ops", "/push", {})]).toEqual([404, 404]);
  await gateway.reload({ auth: { tokens: TOKENS }, repositories: { app: { ...app, users: [] } } });
  expect(await session.push()).toMatchObject({ code: "unknown_repository" });
});
