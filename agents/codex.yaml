# Codex: npm install --global @agentclientprotocol/codex-acp
command: codex-acp
env:
  INITIAL_AGENT_MODE: read-only
  NO_BROWSER: "1"
credentials: [CODEX_API_KEY, OPENAI_API_KEY]
envWithCredentials:
  # It uses a key from the environment only when told to.
  DEFAULT_AUTH_REQUEST: '{"methodId": "api-key"}'
defaultMode: read-only
unsafeModes: [workspace-write, agent, agent-full-access]
blockedCommands: [logout]
home:
  login: [.codex]
  files:
    .codex/config.toml:
      check_for_update_on_startup: false
      analytics: { enabled: false }
      # Otherwise it saves its key in the home, and goes on using that one after the key is changed.
      cli_auth_credentials_store: ephemeral
  remove: [.codex/.env, .codex/hooks.json, .codex/rules]
