# GitHub Copilot CLI: npm install --global @github/copilot
command: copilot
args: [--acp, --no-auto-update, --no-remote-export]
env:
  # It unpacks over 200 MB of itself, which would else go into each task's home.
  COPILOT_PKG_CACHE_HOME: "{home}/.cache/copilot"
credentials: [COPILOT_PROVIDER_API_KEY]
envWithCredentials:
  # With a model provider of its own it needs no login, and nothing else from GitHub.
  COPILOT_OFFLINE: "true"
inheritEnv:
  - COPILOT_MODEL
  - COPILOT_PROVIDER_AZURE_API_VERSION
  - COPILOT_PROVIDER_BASE_URL
  - COPILOT_PROVIDER_TYPE
  - COPILOT_PROVIDER_WIRE_API
  - COPILOT_PROVIDER_WIRE_MODEL
modelKeys:
  - variable: COPILOT_PROVIDER_API_KEY
    when: COPILOT_PROVIDER_TYPE=anthropic
    format: anthropic
    url: https://api.anthropic.com
    urlVariable: COPILOT_PROVIDER_BASE_URL
  - variable: COPILOT_PROVIDER_API_KEY
    format: openai
    url: https://api.openai.com/v1
    urlVariable: COPILOT_PROVIDER_BASE_URL
defaultMode: https://agentclientprotocol.com/protocol/session-modes#agent
unsafeModes: ["*autopilot"]
unsafeConfigOptions: [allow_all]
unasked:
  read: any file in the session's folder
  search: grep, which shows lines of files, and glob
# Over ACP it runs a folder's hooks whether or not it trusts the folder, and in spite of disableAllHooks.
refusedFiles: [{ path: .github/hooks, endings: [.json] }]
blockedCommands:
  [
    add-dir,
    allow-all,
    autopilot,
    cd,
    cwd,
    fleet,
    goal,
    mcp,
    permissions,
    plugin,
    plugins,
    remote,
    sandbox,
    share,
    yolo,
  ]
instructionFiles:
  send: [.claude/CLAUDE.md]
  own: [AGENTS.md, CLAUDE.md, GEMINI.md]
home:
  loginReadOnly: [.copilot]
  own:
    env: { COPILOT_HOME: "{home}/own/.copilot" }
    # No `logins`: Copilot never renews its token, and keeps it in config.json with its trust settings,
    # which must not be written back.
    settings:
      - .copilot/*.json
      - .copilot/*.md
      - .copilot/agents
      - .copilot/extensions
      - .copilot/hooks
      - .copilot/installed-plugins
      - .copilot/instructions
      - .copilot/skills
  files:
    .copilot/copilot-instructions.md: "{instructions}"
  remove:
    - .copilot/config.json
    - .copilot/settings.json
    - .copilot/permissions-config.json
    - .copilot/mcp-config.json
    - .copilot/agents
    - .copilot/extensions
    - .copilot/hooks
    - .copilot/installed-plugins
