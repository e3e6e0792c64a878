# For Compose and the chart alike. The scrape job's name must contain "tessera".
groups:
  - name: tessera
    rules:
      - alert: TesseraDown
        expr: up{job=~".*tessera.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          description: The server has stopped, or it refuses Prometheus's key or certificate.

      - alert: TesseraMissing
        expr: absent(up{job=~".*tessera.*"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Prometheus knows of no Tessera server
          description: No pod runs, or none is selected for scraping.

      - alert: TesseraStalled
        expr: |
          tessera_queued_images + tessera_running_images > 0
          and rate(tessera_step_duration_seconds_count[5m]) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has work and takes no steps"
          description: Its workers are missing, loading or stuck. See `tessera status` and the log.

      - alert: TesseraRequestsFailing
        expr: |
          sum without (outcome, model) (rate(tessera_requests_total{outcome=~"failed|unavailable"}[5m]))
          / sum without (outcome, model) (rate(tessera_requests_total{outcome=~"ok|failed|unavailable"}[5m]))
          > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of its requests"
          description: The log has a line for each, with the cause.

      - alert: TesseraOverloaded
        expr: |
          sum without (outcome, model) (rate(tessera_requests_total{outcome="exhausted"}[5m]))
          / sum without (outcome, model) (rate(tessera_requests_total{outcome=~"ok|exhausted"}[5m]))
          > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} turns away {{ $value | humanizePercentage }} of its requests"
          description: Its queue is full, or the images do not fit in its memory.

      - alert: TesseraQueueSlow
        expr: |
          histogram_quantile(0.95, sum without (model) (rate(tessera_queue_duration_seconds_bucket[5m])))
          > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Images wait over 30 s for workers on {{ $labels.instance }}"
          description: Add replicas, or raise --max-batch.

      # As long as a server waits for a model to load.
      - alert: TesseraReplicaDown
        expr: sum without (state) (tessera_groups{state="down"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} lacks {{ $value }} of its replicas"
          description: "`tessera status` names the ranks that are not ready."

      - alert: TesseraWorkersRestarting
        expr: increase(tessera_group_restarts_total[15m]) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "Workers of {{ $labels.instance }} keep failing"
          description: Three or more restarts in 15 minutes. The log names the rank and the cause.

      - alert: TesseraKernelLeftOut
        expr: tessera_kernel_left_out > 0
        labels: {severity: warning}
        annotations:
          summary: "Replica {{ $labels.replica }} of {{ $labels.instance }} runs without {{ $labels.form }}"
          description: That fused form failed its check, so steps are slower. `tessera status` says why.

      - alert: TesseraModelFailed
        expr: tessera_model_state{state="failed"} > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load the model {{ $labels.model }}"
          description: Requests for that model fail. `tessera status` says why.

      # Against the steps' time, so that it suits any number of GPUs. A server that is mostly idle
      # may swap for each request.
      - alert: TesseraSwapping
        expr: |
          (sum without (model) (rate(tessera_model_swap_seconds_sum[5m])) > 0.1)
          / (
            sum without (model) (rate(tessera_model_swap_seconds_sum[5m]))
            + rate(tessera_step_duration_seconds_sum[5m])
          ) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} spends {{ $value | humanizePercentage }} of its working time swapping models"
          description: Raise --weight-memory, add replicas, or give a busy model its own server.
