# Codex: npm install --global @agentclientprotocol/codex-acp
command: codex-acp
env:
  # This wrapper makes Codex ask about every command, so that the gateway's policy sees them.
  CODEX_PATH: "{package}/agents/codex-asks.mjs"
  ACP_GATEWAY_NODE: "{node}"
  # A trusted folder's .codex can start programs and turn off permission requests.
  CODEX_TRUST_WORKSPACE: "false"
  INITIAL_AGENT_MODE: read-only
  NO_BROWSER: "1"
credentials: [CODEX_API_KEY, OPENAI_API_KEY]
envWithCredentials:
  # Without this, Codex ignores a key in its environment.
  DEFAULT_AUTH_REQUEST: '{"methodId": "api-key"}'
modelKeys:
  - variable: CODEX_API_KEY
    format: openai
    url: https://api.openai.com/v1
    env: &standIn { CODEX_KEY_IS_STAND_IN: "1" }
    # If Codex has a saved login, it uses that and ignores the key.
    unless: &login { file: .codex/auth.json, matches: '"(access_token|OPENAI_API_KEY)"\s*:\s*"' }
    settings: &settings
      file: .codex/config.toml
      overlay: CODEX_CONFIG
      urls:
        - key: model_providers.{MODEL_PROVIDER}.base_url
          # Codex sends the key only to a provider that has one of these settings.
          beside: &sendsKey [requires_openai_auth=true, env_key=OPENAI_API_KEY, env_key=CODEX_API_KEY]
        - key: model_providers.{model_provider}.base_url
          beside: *sendsKey
        - key: openai_base_url
  - variable: OPENAI_API_KEY
    format: openai
    url: https://api.openai.com/v1
    env: *standIn
    unless: *login
    settings: *settings
signIn:
  hosts: [api.openai.com, auth.openai.com, chatgpt.com]
# Lets a user give their own key. Never add `gateway`: a client could then choose where the conversation is sent.
passMeta: [api-key]
defaultMode: read-only
unsafeModes: [workspace-write, agent, agent-full-access, "permission-profile:*"]
# This option would let a model answer the rest of the turn's permission requests.
hiddenOptions: [allow_permissions_turn_strict_auto_review]
unasked:
  read: files that a command reads, unless Codex names them as it does for `cat`; images
  execute: >-
    commands during /review, which can only read; input to a program that is already running; commands that a
    lone user's own rules allow
  fetch: the provider's web search
blockedCommands: [logout]
# These methods can trust a folder's hooks or reach other sessions, even when they name one session.
processMethods: [_codex/hooks/*, _session/list/*, _session/batch_get]
# It reads a folder's AGENTS.md only if it trusts the folder.
instructionFiles:
  send: [AGENTS.md, AGENTS.override.md, CLAUDE.md, .claude/CLAUDE.md, GEMINI.md]
sandbox:
  read: ["{package}/agents/codex-asks.mjs"]
home:
  login: [.codex/sessions]
  loginReadOnly: [.codex]
  own:
    env: { CODEX_HOME: "{home}/own/.codex" }
    settings:
      - .codex/*.toml
      - .codex/*.md
      - .codex/.env
      - .codex/hooks.json
      - .codex/agents
      - .codex/plugins
      - .codex/prompts
      - .codex/rules
      - .codex/sessions
      - .codex/skills/*
    logins: [{ file: .codex/auth.json }, { file: .codex/.credentials.json }]
  files:
    .codex/config.toml:
      check_for_update_on_startup: false
      analytics: { enabled: false }
      # Otherwise it saves its key in the home, and goes on using that one after the key is changed.
      cli_auth_credentials_store: ephemeral
  remove: [.codex/.env, .codex/hooks.json, .codex/rules]
  readable: [.codex/skills/**]
