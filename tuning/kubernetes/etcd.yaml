# An etcd of three for the group. It has no login, so only the group may reach it.
apiVersion: v1
kind: Service
metadata: { name: quorate-etcd }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: quorate-etcd }
  ports:
    - { name: client, port: 2379 }
    - { name: peer, port: 2380 }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: quorate-etcd }
spec:
  podSelector: { matchLabels: { app: quorate-etcd } }
  ingress:
    - from:
        - podSelector: { matchExpressions: [{ key: app, operator: In, values: [quorate, quorate-etcd] }] }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: quorate-etcd }
spec:
  serviceName: quorate-etcd
  replicas: 3
  podManagementPolicy: Parallel
  selector: { matchLabels: { app: quorate-etcd } }
  template:
    metadata:
      labels: { app: quorate-etcd }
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
              labelSelector: { matchLabels: { app: quorate-etcd } }
      containers:
        - name: etcd
          image: quorate-etcd
          imagePullPolicy: IfNotPresent
          args:
            - --name=$(POD)
            - --advertise-client-urls=http://$(POD).quorate-etcd:2379
            - --initial-advertise-peer-urls=http://$(POD).quorate-etcd:2380
            - --initial-cluster=quorate-etcd-0=http://quorate-etcd-0.quorate-etcd:2380,quorate-etcd-1=http://quorate-etcd-1.quorate-etcd:2380,quorate-etcd-2=http://quorate-etcd-2.quorate-etcd:2380
          env:
            - { name: POD, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
          ports:
            - { name: client, containerPort: 2379 }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
          readinessProbe:
            httpGet: { path: /health, port: client }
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
        resources: { requests: { storage: 1Gi } }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: quorate-etcd }
spec:
  maxUnavailable: 1
  selector: { matchLabels: { app: quorate-etcd } }
