# Codex: npm install --global @agentclientprotocol/codex-acp
command: codex-acp
env:
  INITIAL_AGENT_MODE: read-only
  NO_BROWSER: "1"
credentials: [CODEX_API_KEY, OPENAI_API_KEY]
defaultMode: read-only
unsafeModes: [workspace-write, agent, agent-full-access]
home:
  login: [.codex]
  files:
    .codex/config.toml: |
      check_for_update_on_startup = false
      analytics.enabled = false
  remove: [.codex/rules, .codex/hooks.json, .codex/.env]
