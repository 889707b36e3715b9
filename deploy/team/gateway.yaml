# The variables come from .env, beside this file. docs/configuration.md has every key.
sandbox: docker
containers:
  image: buildpack-deps:trixie-scm # Debian with git and curl, for sessions whose repository names no image

auth:
  tokens:
    - { name: ada, token: "${ADA_TOKEN}", admin: true }
    - { name: grace, token: "${GRACE_TOKEN}" }

agents:
  gemini:

# repositories:
#   app:
#     url: https://git.example.com/team/app.git
#     token: ${GIT_TOKEN}
#     image: registry.example.com/team/app-dev:1
#     setup: npm ci
#     start: ./scripts/start-db
#     verify: npm test
#     limits: { memory: 4GB, cpus: 2, processes: 1024 }
