# A gateway for a small team. Every key is optional; docs/configuration.md lists them all.
# ${NAME} reads a variable, and relative paths start at this file's folder.

host: 127.0.0.1 # 0.0.0.0 serves other machines too
port: 2468
dataDir: ./data # session logs, the audit log and the agents' homes
workspace: ./workspaces/{user} # each user's agents work in that user's own folder
defaultAgent: gemini
sandbox: auto # or bubblewrap, landlock, off
# database: ${DATABASE_URL} # PostgreSQL, to run several nodes

auth:
  tokens:
    - name: ops
      token: ${OPS_TOKEN}
      admin: true # sees every user's sessions and audit records
    - name: ci
      token: ${CI_TOKEN}
      workspace: ./ci-workspace
      agents: [gemini]
      maxSessions: 20
  # oidc: { issuer: "https://login.example.com", audience: acp-gateway }

agents:
  gemini:
    preset: gemini
    defaultModel: gemini-2.5-pro
    pool: { warm: 1, maxProcesses: 16 }
  mock: # a preset's name is enough
  # Any program that speaks ACP on stdin and stdout:
  # custom:
  #   command: ./my-agent
  #   args: [--acp]
  #   env: { API_KEY: "${MY_KEY}" }

policy:
  default: ask # for a tool call that no rule matches
  rules: # the first that matches decides
    - { kind: execute, command: "npm test*", action: allow }
    - { kind: edit, path: "src/**", action: allow }
    - { kind: fetch, action: deny }
  sensitivePaths: ["**/secrets/**"] # denied, like .env files and private keys
  mcpCommands: # the only programs that a client may have started as MCP servers
    - { command: npx, args: [-y, "@modelcontextprotocol/server-github"], env: [GITHUB_TOKEN] }
  mcpUrls: ["https://mcp.example.com/*"]

timeouts:
  ask: 10m # then a permission request that nobody answered is rejected
  idle: 5m # then a quiet session gives up its process until its next prompt
  drain: 30s # for running turns to finish at shutdown

# retention: 90d # then a session that nobody touched is deleted
