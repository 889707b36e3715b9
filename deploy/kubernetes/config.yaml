# Variables come from the secret acp-gateway.
database: ${DATABASE_URL}
workspace: /workspace/{user}

sandbox: kubernetes
containers: { image: "debian:trixie" } # for sessions whose repository names no image
kubernetes:
  podTemplate:
    spec:
      containers:
        - resources:
            requests: { cpu: 100m, memory: 512Mi } # an agent mostly waits for its model
            limits: { memory: 2Gi } # for a pod whose agent and repository set no limit

auth:
  tokens:
    - { name: ops, token: "${OPS_TOKEN}", admin: true }
    - { name: prometheus, token: "${METRICS_TOKEN}", agents: [] }
  # oidc: { issuer: "https://login.example.com", audience: acp-gateway }

agents:
  gemini:
    pool: { maxProcesses: 24 } # pods, for each replica of the gateway
    limits: { memory: 2GB } # for one agent with all that it runs

timeouts:
  drain: 5m # less than terminationGracePeriodSeconds
