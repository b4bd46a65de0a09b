apiVersion: v1
kind: Namespace
metadata:
  name: stallscope
  labels:
    # The other levels forbid hostPID, and these capabilities.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: stallscope
  namespace: stallscope
  labels:
    app.kubernetes.io/name: stallscope
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: stallscope
  template:
    metadata:
      labels:
        app.kubernetes.io/name: stallscope
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9843"
    spec:
      # The kernel and the GPU driver know processes by the host's PIDs.
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
      containers:
        - name: stallscope
          # Build it from the Dockerfile beside this file, and name your own registry here.
          image: stallscope:0.1.0
          args:
            - serve
            - --listen=0.0.0.0:9843
            - --record-dir=/var/lib/stallscope
            - --record-size=2GiB
          env:
            - name: STALLSCOPE_HOST
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # Where NVIDIA's runtime is the default, these add the GPUs' devices and NVML without
            # reserving a GPU. Elsewhere, also apply gpu-operator.yaml.
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: utility
          ports:
            - name: metrics
              containerPort: 9843
          readinessProbe:
            httpGet:
              path: /healthz
              port: metrics
            timeoutSeconds: 10
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            initialDelaySeconds: 30
            periodSeconds: 30
            # The default of 1 s would restart it just when the node is overloaded.
            timeoutSeconds: 10
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
            # No CPU limit: a throttled reader costs the node more than one that keeps up.
            limits:
              memory: 1Gi
          securityContext:
            # Kubernetes gives capabilities to root only.
            runAsUser: 0
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # Tracing takes the first two. The others read each rank's number.
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH]
            seccompProfile:
              type: RuntimeDefault
            # The default profile forbids reading the /proc of processes under another.
            appArmorProfile:
              type: Unconfined
          volumeMounts:
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: pods, mountPath: /var/log/pods, readOnly: true}
            - {name: containers, mountPath: /var/log/containers, readOnly: true}
            - {name: recordings, mountPath: /var/lib/stallscope}
      volumes:
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: pods
          hostPath: {path: /var/log/pods, type: Directory}
        - name: containers
          hostPath: {path: /var/log/containers, type: Directory}
        - name: recordings
          hostPath: {path: /var/lib/stallscope, type: DirectoryOrCreate}
