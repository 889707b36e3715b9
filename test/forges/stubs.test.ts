import { describe, expect, test } from "vitest";
import { exampleEvents, githubProject } from "../support/forges/github.ts";
import { checkRequest, checkResponse, exampleOf } from "../support/forges/github-schema.ts";
import { typed } from "../support/forges/gitlab-types.ts";

const ISSUE = "GET /repos/{owner}/{repo}/issues/{issue_number}";

describe("the check against GitHub's schema", () => {
  test("takes GitHub's own example, and refuses an answer with a wrong field or status", () => {
    const issue = { ...exampleOf("GET /repos/{owner}/{repo}/issues")[0], assignee: null };
    const checking = (changed) => () => checkResponse(ISSUE, { json: { ...issue, ...changed } });
    expect(checking({})).not.toThrow();
    expect(checking({ user: null })).not.toThrow();
    expect(checking({ title: null })).toThrow("title must be string");
    expect(checking({ number: undefined })).toThrow("required property 'number'");
    expect(checking({ updated_at: "today" })).toThrow('format "date-time"');
    expect(checking({ user: { ...issue.user, id: "1" } })).toThrow("user/id must be integer");
    expect(() => checkResponse(ISSUE, { status: 201, json: issue })).toThrow("no 201");
  });

  test("refuses a request with a wrong route, parameter or body", () => {
    const listing = (query) => () => checkRequest("GET /repos/{owner}/{repo}/issues", { query });
    const opening = (body) => () => checkRequest("POST /repos/{owner}/{repo}/pulls", { body });
    expect(() => checkRequest("GET /repos/{owner}/{repo}/tickets", {})).toThrow("describes no GET");
    expect(listing({ state: "opened" })).toThrow("allowed values");
    expect(listing({ updated_after: "2030-01-01T00:00:00Z" })).toThrow("no parameter updated_after");
    expect(opening({ head: "fix" })).toThrow("required property 'base'");
    expect(opening({ head: "fix", base: "main", description: "" })).toThrow("no field description");
  });

  const listIssues = async (state) => {
    const { origin, token } = await githubProject();
    const headers = { authorization: `token ${token}` };
    await fetch(`${origin}/api/v3/repos/team/app/issues?state=${state}`, { headers });
  };
  test("lets a test pass whose request is right", () => listIssues("open"));
  test.fails("fails a test whose request is wrong, though the test ignores the answer", () =>
    listIssues("opened"));
});

test("the check against the types of GitLab's client refuses a wrong field", () => {
  const checking = (fields) => () => typed("MergeRequestSchema", fields);
  expect(checking({ iid: 1, merged_at: null, merge_status: "checking" })).not.toThrow();
  expect(checking({ number: 1 })).toThrow("has no field number");
  expect(checking({ iid: "1" })).toThrow("iid is number");
  expect(checking({ merge_status: "clean" })).toThrow('not "clean"');
});

test("GitHub's example events come with their names", () => {
  const events = exampleEvents(["issues", "issue_comment"]);
  expect(new Set(events.map(({ name }) => name))).toEqual(new Set(["issues", "issue_comment"]));
  expect(events.every(({ payload }) => payload.issue.number > 0)).toBe(true);
});
