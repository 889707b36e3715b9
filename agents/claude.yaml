# Claude Code: npm install --global @agentclientprotocol/claude-agent-acp
command: claude-agent-acp
env:
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
credentials: [ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN, CLAUDE_CODE_OAUTH_TOKEN]
inheritEnv: [ANTHROPIC_BASE_URL]
defaultMode: default
unsafeModes: [acceptEdits, auto, bypassPermissions]
blockedCommands: [plugin, mcp, config, auto-mode-setup, remote-control]
sessionMeta:
  claudeCode:
    options:
      # A folder's .claude/settings.json and .mcp.json can start programs and remove prompts.
      settingSources: [user]
      strictMcpConfig: true
      # It would read files, and run commands that it thinks safe, without the gateway's policy seeing them.
      settings:
        permissions: { ask: [Read, Bash] }
home:
  login: [.claude, .claude.json]
  files:
    .claude/settings.json:
      permissions: { defaultMode: default }
  remove: [.claude/agents, .claude/commands, .claude/plugins, .claude/skills]
