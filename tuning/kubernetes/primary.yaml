# The Service "quorate", which always leads to the primary. HAProxy follows it, as a Service's own endpoints change too
# slowly and its open connections would stay with the old one.
apiVersion: v1
kind: Service
metadata: { name: quorate }
spec:
  selector: { app: quorate-proxy }
  ports:
    - { name: redis, port: 6379 }
---
apiVersion: v1
kind: ConfigMap
metadata: { name: quorate-proxy }
data:
  haproxy.cfg: |
    global
        maxconn 5000
    resolvers pods
        parse-resolv-conf
        hold valid 1s
    listen primary
        bind 0.0.0.0:6379
        mode tcp
        maxconn 5000
        timeout connect 1s
        timeout check 1s
        timeout client 24h
        timeout server 24h
        option httpchk GET /primary
        default-server resolvers pods init-addr libc,none check port 9121 inter 200ms fastinter 50ms fall 2 rise 1 on-marked-down shutdown-sessions
        server quorate-0 "quorate-0.quorate-members.${NAMESPACE}.svc.cluster.local:6379"
        server quorate-1 "quorate-1.quorate-members.${NAMESPACE}.svc.cluster.local:6379"
        server quorate-2 "quorate-2.quorate-members.${NAMESPACE}.svc.cluster.local:6379"
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: quorate-proxy }
spec:
  replicas: 2
  selector: { matchLabels: { app: quorate-proxy } }
  template:
    metadata:
      labels: { app: quorate-proxy }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: { matchLabels: { app: quorate-proxy } }
      containers:
        - name: haproxy
          image: haproxy:lts
          env:
            - { name: NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
          ports:
            - { name: redis, containerPort: 6379 }
          resources:
            requests: { cpu: 500m, memory: 128Mi }
          readinessProbe:
            tcpSocket: { port: redis }
          volumeMounts:
            - { name: config, mountPath: /usr/local/etc/haproxy }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - { name: config, configMap: { name: quorate-proxy } }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: quorate-proxy }
spec:
  maxUnavailable: 1
  selector: { matchLabels: { app: quorate-proxy } }
