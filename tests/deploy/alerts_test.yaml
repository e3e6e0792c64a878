# promtool test rules tests/deploy/alerts_test.yaml
#
# In each case the instance "bad" must raise the alert, once its time is up, and no other may.
rule_files: [../../deploy/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="default/tessera", instance="bad"}', values: 1 0x5}
      - {series: 'up{job="default/tessera", instance="blinked"}', values: 1 1 0 1 0 1}
      - {series: 'up{job="node", instance="other"}', values: 0x30}
    alert_rule_test:
      - {alertname: TesseraDown, eval_time: 2m}
      - alertname: TesseraDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: default/tessera, instance: bad}
            exp_annotations:
              summary: bad cannot be scraped
              description: The server has stopped, or it refuses Prometheus's key or certificate.
      - {alertname: TesseraMissing, eval_time: 15m}
      - alertname: TesseraMissing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus knows of no Tessera server
              description: No pod runs, or none is selected for scraping.

  - interval: 1m
    input_series:
      - {series: 'tessera_queued_images{instance="bad"}', values: 0x20}
      - {series: 'tessera_running_images{instance="bad"}', values: 1x20}
      - {series: 'tessera_step_duration_seconds_count{instance="bad"}', values: 0 50x20}
      - {series: 'tessera_queued_images{instance="busy"}', values: 9x20}
      - {series: 'tessera_running_images{instance="busy"}', values: 4x20}
      - {series: 'tessera_step_duration_seconds_count{instance="busy"}', values: 0+1x20}
      - {series: 'tessera_queued_images{instance="idle"}', values: 0x20}
      - {series: 'tessera_running_images{instance="idle"}', values: 0x20}
      - {series: 'tessera_step_duration_seconds_count{instance="idle"}', values: 50x20}
    alert_rule_test:
      - {alertname: TesseraStalled, eval_time: 9m}
      - alertname: TesseraStalled
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: bad has work and takes no steps
              description: Its workers are missing, loading or stuck. See `tessera status` and the log.

  # What callers get wrong neither counts as failure nor hides it. The shares are the server's,
  # over all its models.
  - interval: 1m
    input_series:
      - {series: 'tessera_requests_total{instance="bad", model="a", outcome="ok"}', values: 0+90x20}
      - {series: 'tessera_requests_total{instance="bad", model="a", outcome="failed"}', values: 0+4x20}
      - {series: 'tessera_requests_total{instance="bad", model="b", outcome="unavailable"}', values: 0+6x20}
      - {series: 'tessera_requests_total{instance="bad", model="a", outcome="exhausted"}', values: 0+30x20}
      - {series: 'tessera_requests_total{instance="bad", model="a", outcome="invalid"}', values: 0+900x20}
      - {series: 'tessera_requests_total{instance="good", model="a", outcome="ok"}', values: 0+96x20}
      - {series: 'tessera_requests_total{instance="good", model="b", outcome="failed"}', values: 0+4x20}
      - {series: 'tessera_requests_total{instance="good", model="b", outcome="exhausted"}', values: 0+4x20}
      - {series: 'tessera_requests_total{instance="good", model="a", outcome="cancelled"}', values: 0+900x20}
      - {series: 'tessera_requests_total{instance="idle", model="a", outcome="ok"}', values: 0x20}
      - {series: 'tessera_requests_total{instance="idle", model="a", outcome="failed"}', values: 0x20}
    alert_rule_test:
      - {alertname: TesseraRequestsFailing, eval_time: 5m}
      - alertname: TesseraRequestsFailing
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: bad fails 10% of its requests
              description: The log has a line for each, with the cause.
      - {alertname: TesseraOverloaded, eval_time: 10m}
      - alertname: TesseraOverloaded
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: bad turns away 25% of its requests
              description: Its queue is full, or the images do not fit in its memory.

  - interval: 1m
    input_series:
      - {series: 'tessera_queue_duration_seconds_bucket{instance="bad", model="a", le="30"}', values: 0+90x20}
      - {series: 'tessera_queue_duration_seconds_bucket{instance="bad", model="a", le="60"}', values: 0+100x20}
      - {series: 'tessera_queue_duration_seconds_bucket{instance="bad", model="a", le="+Inf"}', values: 0+100x20}
      - {series: 'tessera_queue_duration_seconds_bucket{instance="good", model="a", le="30"}', values: 0+97x20}
      - {series: 'tessera_queue_duration_seconds_bucket{instance="good", model="a", le="60"}', values: 0+100x20}
      - {series: 'tessera_queue_duration_seconds_bucket{instance="good", model="a", le="+Inf"}', values: 0+100x20}
      - {series: 'tessera_queue_duration_seconds_bucket{instance="good", model="b", le="30"}', values: 0x20}
      - {series: 'tessera_queue_duration_seconds_bucket{instance="good", model="b", le="60"}', values: 0+1x20}
      - {series: 'tessera_queue_duration_seconds_bucket{instance="good", model="b", le="+Inf"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: TesseraQueueSlow, eval_time: 10m}
      - alertname: TesseraQueueSlow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: Images wait over 30 s for workers on bad
              description: Add replicas, or raise --max-batch.

  - interval: 1m
    input_series:
      - {series: 'tessera_group_restarts_total{instance="bad"}', values: 0x15 1 2 3x30}
      - {series: 'tessera_group_restarts_total{instance="twice"}', values: 0x15 1 2x30}
      - {series: 'tessera_group_restarts_total{instance="replaced"}', values: 7x15 0x30}
    alert_rule_test:
      - alertname: TesseraWorkersRestarting
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: Workers of bad keep failing
              description: Three or more restarts in 15 minutes. The log names the rank and the cause.
      - {alertname: TesseraWorkersRestarting, eval_time: 35m}

  - interval: 1m
    input_series:
      - {series: 'tessera_groups{state="down", instance="bad"}', values: 0 1x40}
      - {series: 'tessera_groups{state="down", instance="loading"}', values: 2x20 0x20}
      - {series: 'tessera_groups{state="up", instance="whole"}', values: 2x40}
    alert_rule_test:
      - {alertname: TesseraReplicaDown, eval_time: 30m}
      - alertname: TesseraReplicaDown
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: bad lacks 1 of its replicas
              description: "`tessera status` names the ranks that are not ready."

  - interval: 1m
    input_series:
      - {series: 'tessera_kernel_left_out{instance="bad", replica="1", form="group_norm"}', values: 1x5}
      - {series: 'tessera_kernel_left_out{instance="good", replica="0", form="graph_transfers"}', values: 0x5}
    alert_rule_test:
      - alertname: TesseraKernelLeftOut
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, replica: "1", form: group_norm}
            exp_annotations:
              summary: Replica 1 of bad runs without group_norm
              description: That fused form failed its check, so steps are slower. `tessera status` says why.

  - interval: 1m
    input_series:
      - {series: 'tessera_model_state{instance="bad", model="ink", state="failed"}', values: 0 1x5}
      - {series: 'tessera_model_state{instance="bad", model="sdxl", state="cached"}', values: 1x6}
      - {series: 'tessera_model_state{instance="mended", model="ink", state="failed"}', values: 1 0x5}
    alert_rule_test:
      - alertname: TesseraModelFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, model: ink, state: failed}
            exp_annotations:
              summary: bad cannot load the model ink
              description: Requests for that model fail. `tessera status` says why.

  - interval: 1m
    input_series:
      - {series: 'tessera_model_swap_seconds_sum{instance="bad", model="a"}', values: 0+12x20}
      - {series: 'tessera_model_swap_seconds_sum{instance="bad", model="b"}', values: 0+12x20}
      - {series: 'tessera_step_duration_seconds_sum{instance="bad"}', values: 0+36x20}
      - {series: 'tessera_model_swap_seconds_sum{instance="large", model="a"}', values: 0+30x20}
      - {series: 'tessera_step_duration_seconds_sum{instance="large"}', values: 0+400x20}
      - {series: 'tessera_model_swap_seconds_sum{instance="quiet", model="a"}', values: 0+1x20}
      - {series: 'tessera_step_duration_seconds_sum{instance="quiet"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: TesseraSwapping, eval_time: 10m}
      - alertname: TesseraSwapping
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: bad spends 40% of its working time swapping models
              description: Raise --weight-memory, add replicas, or give a busy model its own server.
