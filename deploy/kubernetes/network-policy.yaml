# An agent's pod may dial the gateway's ports for agents, and nothing else: not the gateway's API, another pod or DNS.
# All its other traffic goes through that connection, where the gateway's policy decides.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: acp-gateway-agents
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: acp-gateway-agent }
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: acp-gateway }
      ports:
        - { protocol: TCP, port: 2469, endPort: 2478 }
