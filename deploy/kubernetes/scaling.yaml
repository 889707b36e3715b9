apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: acp-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: acp-gateway }
---
# Needs a custom metrics adapter that serves acp_gateway_pool_busy, summed over agents, for each pod.
# Every pod reports the whole queue, so it must serve acp_gateway_runs_queued once: sum(max by (agent) (…)).
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: acp-gateway
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: acp-gateway }
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Pods
      pods:
        metric: { name: acp_gateway_pool_busy }
        target: { type: AverageValue, averageValue: "16" } # two thirds of pool.maxProcesses
    - type: External
      external:
        metric: { name: acp_gateway_runs_queued }
        target: { type: AverageValue, averageValue: "50" } # waiting runs for each replica
  behavior:
    scaleDown: # slowly, since a pod that leaves interrupts any turn that outlasts the drain
      stabilizationWindowSeconds: 900
      policies:
        - { type: Pods, value: 1, periodSeconds: 600 }
