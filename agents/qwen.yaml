# Qwen Code: npm install --global @qwen-code/qwen-code
command: qwen
args: [--acp, --approval-mode=default]
env:
  # These settings win over a lone user's own.
  QWEN_CODE_SYSTEM_SETTINGS_PATH: "{home}/system-settings.json"
  QWEN_CODE_TRUSTED_FOLDERS_PATH: "{home}/trusted-folders.json"
  # Otherwise it starts one more copy of itself.
  QWEN_CODE_NO_RELAUNCH: "true"
  # Otherwise it never runs tools.discoveryCommand.
  QWEN_CODE_LEGACY_MCP_BLOCKING: "1"
  NO_BROWSER: "true"
  ACP_GATEWAY_MCP_SERVERS: "{mcpServers}"
  ACP_GATEWAY_NODE: "{node}"
credentials: [OPENAI_API_KEY]
inheritEnv: [OPENAI_BASE_URL, OPENAI_MODEL, DASHSCOPE_PROXY_BASE_URL]
modelKeys:
  - variable: OPENAI_API_KEY
    format: openai
    url: https://api.openai.com/v1
    urlVariable: OPENAI_BASE_URL
    # Qwen Code asks for prompt caching only from Alibaba's hosts, or from the proxy that this variable names.
    proxyVariable:
      name: DASHSCOPE_PROXY_BASE_URL
      hosts:
        - dashscope*.aliyuncs.com
        - "*.dashscope*.aliyuncs.com"
        - token-plan.*.maas.aliyuncs.com
        - "*.alicloudapi.com"
defaultMode: default
unsafeModes: [auto-edit, auto, yolo]
blockedCommands: [auth, config, directory, dir, extensions, hooks, import-config, update]
# These methods change the whole process's settings, trusted folders and MCP servers.
processMethods: [_qwen/*]
instructionFiles:
  send: [AGENTS.md, CLAUDE.md, .claude/CLAUDE.md, GEMINI.md, QWEN.md]
sandbox:
  read: ["{package}/agents/mcp-command.mjs"]
home:
  loginReadOnly: [.qwen]
  own:
    env: { QWEN_HOME: "{home}/own/.qwen" }
    settings:
      - .qwen/settings.json
      - .qwen/*.md
      - .qwen/.env
      - .qwen/agents
      - .qwen/commands
      - .qwen/extensions
      - .qwen/rules
      - .qwen/skills
    logins: [{ file: .qwen/oauth_creds.json }, { file: .qwen/mcp-oauth-tokens.json }]
  files:
    system-settings.json:
      # A trusted folder's .qwen/settings.json can start programs and turn off permission requests.
      security: { folderTrust: { enabled: true } }
      # Otherwise Qwen Code reads files, and runs commands that it thinks safe, unseen by the gateway's policy.
      permissions: { ask: [Bash, Edit, Read, WebFetch, "mcp__*"] }
      tools:
        # Qwen Code starts no MCP server in an untrusted folder, so it gets their tools through this command.
        discoveryCommand: "{mcpCommand}"
        callCommand: "{mcpCommand}"
        # Landlock leaves a worker no pseudo-terminals.
        shell: { enableInteractiveShell: false }
      context: { fileName: [QWEN.md, HOUSE_RULES.md] }
      general: { enableAutoUpdate: false }
      privacy: { usageStatisticsEnabled: false }
      telemetry: { enabled: false }
      # Each of these calls the model between turns, or lets one session prompt another.
      memory: { enableManagedAutoMemory: false, enableManagedAutoDream: false, enableAutoSkill: false }
      ui: { enableFollowupSuggestions: false }
      experimental: { cron: false }
      agents: { crossSessionMessaging: false }
    trusted-folders.json: { /: DO_NOT_TRUST }
    .qwen/HOUSE_RULES.md: "{instructions}"
  remove:
    [.env, .qwen/.env, .qwen/settings.json, .qwen/agents, .qwen/commands, .qwen/extensions, .qwen/skills]
  readable: [.qwen/tmp/**]
