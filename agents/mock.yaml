# The built-in agent, which needs no key and no network.
command: "{node}"
args: ["{package}/dist/agents/mock/main.js"]
env:
  MOCK_AGENT_HOME: "{home}"
pool:
  sessionsPerProcess: 64
