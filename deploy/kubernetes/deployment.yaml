apiVersion: apps/v1
kind: Deployment
metadata:
  name: acp-gateway
spec: # scaling.yaml sets the number of replicas, which is at least two
  selector:
    matchLabels: { app.kubernetes.io/name: acp-gateway }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: acp-gateway }
    spec:
      terminationGracePeriodSeconds: 330 # the pause below, timeouts.drain, and time to stop the workers
      serviceAccountName: acp-gateway
      enableServiceLinks: false # they would set ACP_GATEWAY_PORT to a URL
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: acp-gateway }
      containers:
        - name: gateway # by this name it finds its own volumes, of which the agents' pods mount parts
          image: acp-gateway
          ports:
            - { name: http, containerPort: 2468 }
          envFrom:
            - secretRef: { name: acp-gateway }
          resources: # for the gateway and its git, since the agents have pods of their own
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          startupProbe: # it first tests the NetworkPolicy from a pod, whose image may have to be pulled
            httpGet: { path: /v2/health, port: http }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe: # does not ask the database, whose outage a restart would not mend
            httpGet: { path: /v2/health, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /v2/ready, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop: # lets the balancer learn that this pod is leaving
              exec: { command: [sleep, "5"] }
          volumeMounts:
            - { name: config, mountPath: /config, readOnly: true }
            - { name: data, mountPath: /data }
            - { name: workspace, mountPath: /workspace }
      volumes:
        - name: config
          configMap: { name: acp-gateway }
        - name: data
          persistentVolumeClaim: { claimName: acp-gateway-data }
        - name: workspace
          persistentVolumeClaim: { claimName: acp-gateway-workspace }
