# kubectl apply -k deploy/kubernetes, after the steps in docs/scaling.md
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: acp-gateway
resources:
  [namespace.yaml, rbac.yaml, network-policy.yaml, deployment.yaml, service.yaml, volumes.yaml, scaling.yaml]
labels: # not in selectors, where it would turn the NetworkPolicy from the agents' pods to the gateway's
  - pairs: { app.kubernetes.io/name: acp-gateway }
images:
  - { name: acp-gateway, newName: registry.example.com/acp-gateway, newTag: 0.1.0 }
configMapGenerator: # a change of the file rolls the pods
  - { name: acp-gateway, files: [gateway.yaml=config.yaml] }
