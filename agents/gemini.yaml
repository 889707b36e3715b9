# Gemini CLI: npm install --global @google/gemini-cli
command: gemini
args:
  - ${GEMINI_ACP_FLAG:---acp}
  - --policy={home}/ask-gateway.toml
  # The flag replaces this default, which holds a lone user's own rules.
  - --policy=~/.gemini/policies
env:
  # Otherwise it starts a second copy of itself, and the first stays in memory.
  GEMINI_CLI_NO_RELAUNCH: "true"
  # A trusted folder's .gemini/settings.json can start programs and remove prompts.
  GEMINI_CLI_TRUST_WORKSPACE: "false"
  # Landlock leaves a worker no pseudo-terminals, and nobody could type into one.
  GEMINI_PTY_INFO: child_process
  NO_BROWSER: "true"
credentials: [GEMINI_API_KEY, GOOGLE_API_KEY, GOOGLE_APPLICATION_CREDENTIALS]
inheritEnv:
  - GOOGLE_GEMINI_BASE_URL
  - GOOGLE_VERTEX_BASE_URL
  - GOOGLE_GENAI_USE_VERTEXAI
  - GOOGLE_CLOUD_PROJECT
  - GOOGLE_CLOUD_LOCATION
defaultMode: default
unsafeModes: [yolo, autoEdit]
blockedCommands: [extensions]
home:
  login: [.gemini]
  files:
    .gemini/settings.json:
      general: { enableAutoUpdate: false, enableAutoUpdateNotification: false }
      privacy: { usageStatisticsEnabled: false }
      telemetry: { enabled: false }
      # Otherwise a folder's .env is loaded into the process.
      advanced: { ignoreLocalEnv: true }
    # It would read files, and run commands that it thinks safe, without the gateway's policy seeing them.
    ask-gateway.toml:
      rule:
        - toolName: read_file
          modes: [default, plan, autoEdit]
          decision: ask_user
          priority: 1
        - toolName: run_shell_command
          commandRegex: ".*"
          modes: [default, autoEdit]
          decision: ask_user
          priority: 1
  remove: [.env, .gemini/.env, .gemini/extensions, .gemini/policies, .gemini/trustedFolders.json]
