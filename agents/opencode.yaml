# opencode: npm install --global opencode-ai
command: opencode
args: [acp]
env:
  OPENCODE_CONFIG: "{home}/opencode.json"
  # A folder's opencode.json can start programs and turn off permission requests.
  OPENCODE_DISABLE_PROJECT_CONFIG: "true"
  # A skill is also a slash command, whose template can run a program unasked.
  OPENCODE_DISABLE_EXTERNAL_SKILLS: "true"
  # opencode serves its whole API on loopback, where other users' workers can reach it on an open network.
  OPENCODE_SERVER_PASSWORD: "{random}"
  OPENCODE_DISABLE_AUTOUPDATE: "true"
  OPENCODE_DISABLE_MODELS_FETCH: "true"
  OPENCODE_DISABLE_LSP_DOWNLOAD: "true"
credentials: [ANTHROPIC_API_KEY, OPENAI_API_KEY]
inheritEnv: [ANTHROPIC_BASE_URL, OPENAI_BASE_URL]
modelKeys:
  - variable: ANTHROPIC_API_KEY
    format: anthropic
    url: https://api.anthropic.com/v1
    urlVariable: ANTHROPIC_BASE_URL
    settings:
      file: .config/opencode/opencode.json
      overlay: OPENCODE_CONFIG_CONTENT
      urls: [{ key: provider.anthropic.options.baseURL }]
  - variable: OPENAI_API_KEY
    format: openai
    url: https://api.openai.com/v1
    urlVariable: OPENAI_BASE_URL
    settings:
      file: .config/opencode/opencode.json
      overlay: OPENCODE_CONFIG_CONTENT
      urls: [{ key: provider.openai.options.baseURL }]
defaultMode: build
# It loads a folder's plugins in spite of OPENCODE_DISABLE_PROJECT_CONFIG and --pure.
refusedFiles:
  - { path: .opencode/plugin, endings: [.js, .ts] }
  - { path: .opencode/plugins, endings: [.js, .ts] }
  - { path: .opencode/opencode.json, keys: [plugin, plugins] }
  - { path: .opencode/opencode.jsonc, keys: [plugin, plugins] }
  - { path: opencode.json, keys: [plugin, plugins] }
  - { path: opencode.jsonc, keys: [plugin, plugins] }
# These slash commands run any shell line that their argument has between !` and `.
blockedCommands: [init, review, customize-opencode]
instructionFiles:
  send: [AGENTS.md, CLAUDE.md, .claude/CLAUDE.md, GEMINI.md]
sandbox:
  read: ["{package}/agents/opencode-asks.mjs"]
home:
  loginReadOnly: [.config/opencode]
  own:
    env:
      XDG_CONFIG_HOME: "{home}/own/.config"
      XDG_DATA_HOME: "{home}/own/.local/share"
      XDG_STATE_HOME: "{home}/own/.local/state"
    settings: [.config/opencode/*, .local/state/opencode/model.json]
    logins:
      # fixedKeys, because an entry that the agent adds could name an address from which opencode fetches settings.
      - { file: .local/share/opencode/auth.json, fixedKeys: true }
      - file: .local/share/opencode/mcp-auth.json
  files:
    opencode.json:
      permission:
        "*": ask
        todowrite: allow
        # The tool that uses the path asks too, and the policy checks the path then.
        external_directory: allow
        # What a subagent (`task`) or the `question` tool asks never reaches an ACP client, so the turn would hang.
        task: deny
        question: deny
      plugin: ["{package}/agents/opencode-asks.mjs"]
      instructions: ["{home}/house-rules.md"]
      share: disabled
      # With no key it would send the conversation to its maker's free models.
      disabled_providers: [opencode]
    house-rules.md: "{instructions}"
    # These two files make @opencode-ai/plugin look installed. Otherwise opencode installs it at every start,
    # though only other plugins use it.
    .config/opencode/node_modules/.keep: ""
    .config/opencode/package-lock.json:
      packages: { "": { dependencies: { "@opencode-ai/plugin": "*" } } }
  remove:
    - .opencode
    - .config/opencode/config
    - .config/opencode/config.json
    - .config/opencode/opencode.json
    - .config/opencode/opencode.jsonc
    - .config/opencode/agent
    - .config/opencode/agents
    - .config/opencode/command
    - .config/opencode/commands
    - .config/opencode/mode
    - .config/opencode/modes
    - .config/opencode/plugin
    - .config/opencode/plugins
    - .config/opencode/tool
    - .config/opencode/tools
  readable: [.local/share/opencode/tool-output/**]
