# Scrape stallscope with `honor_labels: true` wherever discovery sets `namespace` and `pod` too.
groups:
  - name: stallscope
    rules:
      - alert: GpusStalledOnData
        expr: |
          sum by (instance, hpc_job, namespace, pod) (rate(stallscope_data_stall_seconds_total[5m]))
            / sum by (instance, hpc_job, namespace, pod) (rate(stallscope_judged_seconds_total[5m])) > 0.2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A job on {{ $labels.instance }} loses {{ $value | humanizePercentage }} of its time waiting for data.
          description: On that node, run `stallscope report /var/lib/stallscope --from -15m`.

      - alert: StorageHangs
        expr: stallscope_hung_ios + stallscope_blocked_threads > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: I/O on {{ $labels.instance }} keeps taking over a second, or does not end.

      - alert: NvmePathDown
        # Not a standby path, nor one that was removed on purpose: the kernel removes one that it
        # has tried to reach for ten minutes.
        expr: |
          stallscope_nvme_path_up == 0
            unless on (instance, device) stallscope_nvme_path_state{state="live"}
            unless on (instance, device) (
              stallscope_nvme_path_state{state="removed"}
                unless on (instance, device) last_over_time(stallscope_nvme_path_state{state="connecting"}[30m])
            )
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} cannot take I/O."

      - alert: NvmeRequestsFail
        expr: increase(stallscope_nvme_errors_total{outcome="failed"}[10m]) > 0
        labels:
          severity: critical
        annotations:
          summary: Requests to {{ $labels.device }} on {{ $labels.instance }} fail.

      - alert: StallscopeDown
        expr: up == 0 and on (instance) last_over_time(stallscope_build_info[1h])
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: stallscope on {{ $labels.instance }} does not answer, so none of these alerts can fire there.

      - alert: StallscopeLosesEvents
        expr: sum by (instance) (rate(stallscope_lost_total{kind!="probe_runs"}[10m])) > 10
        for: 15m
        labels:
          severity: info
        annotations:
          summary: stallscope on {{ $labels.instance }} loses events, so its counts are low.

      - alert: StallscopeCannotRecord
        expr: increase(stallscope_recording_errors_total[10m]) > 0 or stallscope_recording_blocked_seconds > 60
        labels:
          severity: info
        annotations:
          summary: The flight recorder on {{ $labels.instance }} cannot write; see its log.
