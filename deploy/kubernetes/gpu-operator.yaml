# For a cluster with NVIDIA's GPU Operator:
# kubectl -n stallscope patch daemonset stallscope --patch-file deploy/kubernetes/gpu-operator.yaml
spec:
  template:
    spec:
      # NVIDIA's runtime adds the GPUs' devices and NVML, without reserving a GPU.
      runtimeClassName: nvidia
      # The operator takes this label away during a driver upgrade, so the pod comes back with the
      # new library.
      nodeSelector:
        nvidia.com/gpu.deploy.dcgm-exporter: "true"
