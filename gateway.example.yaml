# A gateway for a small team. Every key is optional; docs/configuration.md lists them all.
# ${NAME} reads a variable, and relative paths start at this file's folder.

host: 127.0.0.1 # 0.0.0.0 serves other machines too
port: 2468
dataDir: ./data # session logs, the audit log and the agents' homes
workspace: ./workspaces/{user} # each user's agents work in that user's own folder
defaultAgent: gemini
sandbox: auto # with several users, auto means bubblewrap. The weaker choices are landlock and off
# database: ${DATABASE_URL} # PostgreSQL, to run several nodes

auth:
  tokens:
    - name: ops
      token: ${OPS_TOKEN}
      admin: true # sees every user's sessions and audit records
      git: { name: Operations, email: ops@example.com } # whom this user's commits name
    - name: ci
      token: ${CI_TOKEN}
      workspace: ./ci-workspace
      agents: [gemini]
      maxSessions: 20
      budget: { usd: 50, per: week } # `usd`, `tokens` or both; per day, week or month. `acp-gateway usage` shows what is left
  # oidc: # company sign-in: see docs/sign-in.md
  #   issuer: https://login.example.com
  #   clientId: acp-gateway
  #   clientSecret: ${file:/run/secrets/oidc}
  #   groups: [developers]
  #   adminGroups: [gateway-admins]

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
  #   modelApi: { format: openai, url: "https://llm.example.com/v1", key: "${MY_KEY}" }
  #   env: { BASE_URL: "{modelUrl}", API_KEY: "{modelKey}" } # the key stays in the gateway

policy:
  default: ask # for a tool call that no rule matches
  network: ask # for a host that no rule matches; without Linux and a sandbox, write `open`
  rules: # the first that matches decides
    - { kind: execute, command: "npm test*", action: allow }
    - { kind: edit, path: "src/**", action: allow }
    - { kind: fetch, action: deny }
    - { host: "*.packages.example.com", action: allow } # ports 80 and 443
  sensitivePaths: ["**/secrets/**"] # denied, like .env files and private keys
  mcpCommands: # the only programs that a client may have started as MCP servers
    - { command: npx, args: [-y, "@modelcontextprotocol/server-github"], env: [GITHUB_TOKEN] }
  mcpUrls: ["https://mcp.example.com/*"]

# A session that names one of these repositories works in a private clone of it:
# repositories:
#   app:
#     url: https://git.example.com/team/app.git
#     token: ${GIT_TOKEN}
#     env: { NODE_ENV: test } # for setup, the agent, verify and a shell alike
#     setupEnv: { NPM_TOKEN: "${NPM_TOKEN}" } # for setup alone
#     setup: npm ci
#     forward: { 5432: "db.internal:5432" } # a loopback port that leads out, for clients that speak no proxy
#     limits: { memory: 4GB }
#     verify: npm test
#     forge: { type: gitea } # for pull requests; or github, gitlab
#     triggers: { user: ci } # a mention of the token's account on an issue starts a task

# Dollars for a million tokens, for a model that the bundled prices lack:
# prices: { my-model: { input: 3, output: 15 }, gpt-7: { like: gpt-6.2-sol } }

timeouts:
  ask: 10m # a permission request that nobody has answered by then is rejected
  idle: 5m # a session that is idle this long gives up its process until its next prompt
  drain: 30s # for running turns to finish at shutdown

# retention: 90d # a session that nobody has touched for this long is deleted
# auditRetention: 365d # an audit record of this age is deleted
