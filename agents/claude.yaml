# Claude Code: npm install --global @agentclientprotocol/claude-agent-acp
command: claude-agent-acp
env:
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
  # Claude reads the output of background commands from here. It is in the home so that `home.readable` can allow that.
  CLAUDE_CODE_TMPDIR: "{home}/claude-tmp"
credentials: [ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN, CLAUDE_CODE_OAUTH_TOKEN]
inheritEnv: [ANTHROPIC_BASE_URL]
modelKeys:
  - variable: ANTHROPIC_API_KEY
    format: anthropic
    url: https://api.anthropic.com
    urlVariable: ANTHROPIC_BASE_URL
    settings: &settings { file: .claude/settings.json, urls: [{ key: env.ANTHROPIC_BASE_URL }] }
  - variable: ANTHROPIC_AUTH_TOKEN
    format: anthropic
    url: https://api.anthropic.com
    urlVariable: ANTHROPIC_BASE_URL
    settings: *settings
signIn:
  statusArgs: [--cli, auth, status]
  hosts: [api.anthropic.com, platform.claude.com]
defaultMode: default
unsafeModes: [acceptEdits, auto, bypassPermissions]
unasked:
  read: a file that a prompt's text names as @path
  edit: its own plans and memory; edits that a lone user's own settings allow
  fetch: documentation sites that it trusts
blockedCommands: [plugin, mcp, config, auto-mode-setup, remote-control]
# Claude reads a folder's CLAUDE.md only if it loads the folder's settings, which are off. So the gateway sends it.
instructionFiles:
  send: [AGENTS.md, CLAUDE.md, .claude/CLAUDE.md, GEMINI.md]
sessionMeta:
  claudeCode:
    options:
      # A folder's .claude/settings.json and .mcp.json can start programs and turn off permission requests.
      settingSources: [user]
      strictMcpConfig: true
      # Otherwise Claude reads files, and runs commands that it thinks safe, unseen by the gateway's policy.
      settings:
        permissions: { ask: [Read, Bash] }
home:
  # Its conversations and memory.
  login: [.claude/projects]
  loginReadOnly: [.claude, .claude.json]
  own:
    env: { CLAUDE_CONFIG_DIR: "{home}/own/.claude" }
    settings:
      - { file: .claude.json, as: .claude/.claude.json }
      - .claude/settings.json
      - .claude/*.md
      - .claude/agents
      - .claude/commands
      - .claude/output-styles
      - .claude/plugins
      - .claude/projects
      - .claude/rules
      - .claude/skills
    logins: [{ file: .claude/.credentials.json }]
  files:
    .claude/settings.json:
      permissions: { defaultMode: default }
  remove: [.claude/agents, .claude/commands, .claude/plugins, .claude/skills]
  readable:
    - .claude/projects/*/*/{tool-results,subagents}/**
    - .claude/projects/*/memory/**
    - .claude/{plans,skills}/**
    - claude-tmp/*/*/*/tasks/*
