# A group of three, on three nodes. First: kubectl create secret generic quorate --from-literal password=...
apiVersion: v1
kind: Service
metadata: { name: quorate-members }
spec:
  clusterIP: None
  # Members find one another by these names, and become ready only then.
  publishNotReadyAddresses: true
  selector: { app: quorate }
  ports:
    - { name: redis, port: 6379 }
    - { name: metrics, port: 9121 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: quorate }
spec:
  serviceName: quorate-members
  replicas: 3
  # After an outage the group may need every member back before any is ready.
  podManagementPolicy: Parallel
  selector: { matchLabels: { app: quorate } }
  template:
    metadata:
      labels: { app: quorate }
    spec:
      # On SIGTERM a primary hands over, and then saves.
      terminationGracePeriodSeconds: 900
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
              labelSelector: { matchLabels: { app: quorate } }
      containers:
        - name: quorate
          image: quorate
          imagePullPolicy: IfNotPresent
          args:
            - --group=orders
            - --etcd=http://quorate-etcd-0.quorate-etcd:2379,http://quorate-etcd-1.quorate-etcd:2379,http://quorate-etcd-2.quorate-etcd:2379
            - --replica-announce-ip=$(POD).quorate-members.$(NAMESPACE).svc
            - --requirepass=$(PASSWORD)
            - --masterauth=$(PASSWORD)
            - --shards=2
            # A full sync needs room for two copies.
            - --maxmemory=1536mb
          env:
            - { name: POD, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
            - { name: PASSWORD, valueFrom: { secretKeyRef: { name: quorate, key: password } } }
          ports:
            - { name: redis, containerPort: 6379 }
            - { name: metrics, containerPort: 9121 }
          # No limit on CPU: it would stop every thread whenever the quota is spent.
          resources:
            requests: { cpu: 2, memory: 4Gi }
            limits: { memory: 4Gi }
          # Ready means that it counts again, so updates and evictions take one member at a time.
          readinessProbe:
            httpGet: { path: /ready, port: metrics }
            periodSeconds: 2
          # This answers while the data loads, however long that takes.
          livenessProbe:
            httpGet: { path: /metrics, port: metrics }
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - { name: data, mountPath: /data }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 20Gi } }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: quorate }
spec:
  maxUnavailable: 1
  selector: { matchLabels: { app: quorate } }
