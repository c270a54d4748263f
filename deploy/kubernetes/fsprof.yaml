# One fsprof on every node. docs/security.md explains each privilege.
apiVersion: v1
kind: Namespace
metadata:
  name: fsprof
  labels:
    # The baseline standard forbids hostPID, hostPath and these capabilities.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: fsprof
  namespace: fsprof
  labels:
    app.kubernetes.io/name: fsprof
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fsprof
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fsprof
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
          effect: NoSchedule
      containers:
        - name: fsprof
          # Build deploy/Dockerfile, push it to your registry, and name it here.
          image: localhost/fsprof:0.1.0
          args:
            - serve
            - --listen=0.0.0.0:9464
            # Only the timer measures CPU time, which is what adds up across nodes.
            - --source=timer
            # A port-forward arrives as root of the pod, and would get the addresses in /report.
            - --no-report
          ports:
            - name: metrics
              containerPort: 9464
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            initialDelaySeconds: 10
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 20m
              memory: 128Mi
            limits:
              memory: 1Gi
          securityContext:
            # Kubernetes gives added capabilities to root alone.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH]
            # containerd's profile allows what these capabilities allow. CRI-O's may not.
            seccompProfile:
              type: RuntimeDefault
            # The default profile denies reading /proc of processes that have another profile.
            appArmorProfile:
              type: Unconfined
          volumeMounts:
            - name: cgroups
              mountPath: /sys/fs/cgroup
              readOnly: true
            - name: container-names
              mountPath: /var/log/containers
              readOnly: true
      volumes:
        - name: cgroups
          hostPath:
            path: /sys/fs/cgroup
            type: Directory
        # Symbolic links named after each pod and container. The logs are not mounted.
        - name: container-names
          hostPath:
            path: /var/log/containers
            type: Directory
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fsprof
  namespace: fsprof
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: fsprof
  # No egress rule follows: fsprof calls nobody.
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              # The namespace that Prometheus runs in.
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: metrics
