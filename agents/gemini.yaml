# Gemini CLI: npm install --global @google/gemini-cli
command: gemini
args:
  - ${GEMINI_ACP_FLAG:---acp}
  - --policy={home}/ask-gateway.toml
  # Any --policy replaces Gemini's default folder, which holds a lone user's own rules. So name that too.
  - --policy=~/.gemini/policies
env:
  # Otherwise it starts a second copy of itself, and the first stays in memory.
  GEMINI_CLI_NO_RELAUNCH: "true"
  # A trusted folder's .gemini/settings.json can start programs and turn off permission requests.
  GEMINI_CLI_TRUST_WORKSPACE: "false"
  # Landlock leaves a worker no pseudo-terminals, and nobody could type into one.
  GEMINI_PTY_INFO: child_process
  NO_BROWSER: "true"
  ACP_GATEWAY_MCP_SERVERS: "{mcpServers}"
  ACP_GATEWAY_NODE: "{node}"
credentials: [GEMINI_API_KEY, GOOGLE_API_KEY, GOOGLE_APPLICATION_CREDENTIALS]
inheritEnv:
  - GOOGLE_GEMINI_BASE_URL
  - GOOGLE_VERTEX_BASE_URL
  - GOOGLE_GENAI_USE_VERTEXAI
  - GOOGLE_CLOUD_PROJECT
  - GOOGLE_CLOUD_LOCATION
modelKeys:
  - variable: GEMINI_API_KEY
    format: gemini
    url: https://generativelanguage.googleapis.com
    urlVariable: GOOGLE_GEMINI_BASE_URL
  # Vertex AI serves the locations `us` and `eu` from hosts of their own.
  - variable: GOOGLE_API_KEY
    when: GOOGLE_CLOUD_LOCATION=us
    format: gemini
    url: https://aiplatform.us.rep.googleapis.com
    urlVariable: GOOGLE_VERTEX_BASE_URL
  - variable: GOOGLE_API_KEY
    when: GOOGLE_CLOUD_LOCATION=eu
    format: gemini
    url: https://aiplatform.eu.rep.googleapis.com
    urlVariable: GOOGLE_VERTEX_BASE_URL
  - variable: GOOGLE_API_KEY
    format: gemini
    url: https://aiplatform.googleapis.com
    urlVariable: GOOGLE_VERTEX_BASE_URL
# Unless it is told how to sign in, it restores no session and never uses Vertex AI.
signIn:
  env:
    GOOGLE_GENAI_USE_VERTEXAI=true: &vertex
      GEMINI_SIGN_IN: vertex-ai
      # Only a settings file can choose Vertex AI for a new session, and the gateway must not write
      # a lone user's own. So Gemini gets the managed home.
      GEMINI_CLI_HOME: "{home}"
    # With a base URL, Gemini chooses how to sign in by itself.
    GOOGLE_GEMINI_BASE_URL: {}
    GEMINI_API_KEY: { GEMINI_CLI_AUTH_OVERRIDE: gemini-api-key }
    GOOGLE_API_KEY: *vertex
    GOOGLE_APPLICATION_CREDENTIALS: *vertex
  unless: { file: .gemini/settings.json, matches: '^(?!\s*//).*"selectedType"\s*:\s*"\w' }
  hosts:
    - oauth2.googleapis.com
    - www.googleapis.com
    - cloudcode-pa.googleapis.com
    - generativelanguage.googleapis.com
    - aiplatform.googleapis.com
    - "*-aiplatform.googleapis.com"
    - aiplatform.us.rep.googleapis.com
    - aiplatform.eu.rep.googleapis.com
# Lets a user give their own key. Never add `gateway`: a client could then choose where keys are sent.
passMeta: [api-key]
defaultMode: default
unsafeModes: [yolo, autoEdit]
unasked:
  search: grep_search, which shows lines of files, glob and list_directory
  edit: its own plans; edits that a lone user's own settings allow
  execute: commands that a lone user's own settings allow
  fetch: the provider's web search
blockedCommands: [extensions]
# It reads a folder's GEMINI.md only if it trusts the folder.
instructionFiles:
  send: [AGENTS.md, CLAUDE.md, .claude/CLAUDE.md, GEMINI.md]
sandbox:
  read: ["{package}/agents/mcp-command.mjs"]
home:
  loginReadOnly: [.gemini]
  own:
    env:
      GEMINI_CLI_HOME: "{home}/own"
      # Empty values stop Gemini from taking these from a folder's .env.
      GEMINI_API_KEY: ""
      GOOGLE_API_KEY: ""
      GOOGLE_CLOUD_PROJECT: ""
      GOOGLE_CLOUD_LOCATION: ""
    settings:
      - .gemini/settings.json
      - .gemini/*.md
      - .gemini/.env
      - .gemini/google_accounts.json
      - .gemini/trustedFolders.json
      - .gemini/agents
      - .gemini/commands
      - .gemini/extensions
      - .gemini/policies
      - .gemini/skills
    logins:
      - file: .gemini/oauth_creds.json
      - file: .gemini/gemini-credentials.json
      - file: .gemini/mcp-oauth-tokens.json
  files:
    .gemini/settings.json:
      general: { enableAutoUpdate: false, enableAutoUpdateNotification: false }
      # Gemini expands this variable itself. `signIn.env` sets it.
      security: { auth: { selectedType: "$${GEMINI_SIGN_IN:-}" } }
      privacy: { usageStatisticsEnabled: false }
      telemetry: { enabled: false }
      # Otherwise a folder's .env is loaded into the process.
      advanced: { ignoreLocalEnv: true }
      context: { fileName: [GEMINI.md, HOUSE_RULES.md] }
      # Gemini starts no MCP server in an untrusted folder, so it gets their tools through this command.
      tools: { discoveryCommand: "{mcpCommand}", callCommand: "{mcpCommand}" }
    .gemini/HOUSE_RULES.md: "{instructions}"
    # Otherwise Gemini reads files, and runs commands that it thinks safe, unseen by the gateway's policy.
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
  readable:
    - .gemini/tmp/*/{tool-outputs,memory}/**
    - .gemini/tmp/*/*/plans/**
    - .gemini/skills/**
