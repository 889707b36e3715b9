import { until } from "../gateway.ts";

/** Takes a repository's Actions jobs as Gitea's runner does, and runs nothing. */
export async function giteaRunner({ api, repo, origin }) {
  let identity = {};
  async function call(method, json) {
    const headers = { "content-type": "application/json", ...identity };
    const url = `${origin}/api/actions/runner.v1.RunnerService/${method}`;
    const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(json) });
    if (!response.ok) throw new Error(`${method}: ${await response.text()}`);
    return response.json();
  }
  const { token } = await api("dev", `${repo}/actions/runners/registration-token`, {});
  const { runner } = await call("Register", { name: "runner", token, labels: ["any"] });
  identity = { "x-runner-uuid": runner.uuid, "x-runner-token": runner.token };

  return {
    async failNextJob(lines) {
      const taskId = await until(async () => (await call("FetchTask", {})).task.id);
      const time = new Date().toISOString();
      await call("UpdateLog", {
        taskId,
        index: 0,
        rows: lines.map((content) => ({ time, content })),
        noMore: true,
      });
      await call("UpdateTask", { state: { id: taskId, result: "RESULT_FAILURE", stoppedAt: time } });
    },
  };
}
