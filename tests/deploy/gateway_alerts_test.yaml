# For `promtool test rules`, whose clock starts at 0.
rule_files: [../../deploy/prometheus/gateway-alerts.yaml]
evaluation_interval: 1m
tests:
  - name: brief faults, one restart and port scans raise nothing
    interval: 1m
    input_series:
      - {series: 'offloader_gateway_connections{job="g",instance="a"}', values: 0x30}
      - {series: 'offloader_gateway_store_down{job="g",instance="a"}', values: 0x8 1 1 0x20}
      - {series: 'offloader_gateway_stalled_subscriptions{job="g",instance="a"}', values: 0x7 3x2 0x20}
      - {series: 'offloader_gateway_failures_total{job="g",instance="a",error="E"}', values: 1x8 9x22}
      - {series: 'offloader_gateway_worker_restarts_total{job="g",instance="a"}', values: 0x8 1x22}
      - {series: 'offloader_gateway_refused_connections_total{job="g",instance="a",reason="garbage"}', values: 0+9x30}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: []}

  - name: a lasting fault of one replica raises its alert
    interval: 1m
    input_series:
      - {series: 'offloader_gateway_store_down{job="g",instance="a"}', values: 1x30}
      - {series: 'offloader_gateway_store_down{job="g",instance="b"}', values: 0x30}
      - {series: 'offloader_gateway_stalled_subscriptions{job="g",instance="a"}', values: 1x30}
      - {series: 'offloader_gateway_failures_total{job="g",instance="a",error="E"}', values: 0+1x30}
      - {series: 'offloader_gateway_worker_restarts_total{job="g",instance="a"}', values: 0+1x30}
      - {series: 'offloader_gateway_refused_connections_total{job="g",instance="a",reason="limit"}', values: 0+1x30}
      - {series: 'offloader_gateway_kafka_errors_total{job="g",instance="a",code="corrupt_message"}', values: 0+1x30}
    alert_rule_test:
      - alertname: OffloaderGatewayKafkaStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: g, severity: critical}
            exp_annotations: {summary: Kafka consumers at g have met a gap or damage. The log has the cause.}
      - alertname: OffloaderGatewayStoreDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: g, severity: critical}
            exp_annotations: {summary: "A gateway of g cannot reach the store, and serves no history."}
      - alertname: OffloaderGatewayStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: g, severity: critical}
            exp_annotations: {summary: Subscriptions at g are stalled. The log has the cause.}
      - alertname: OffloaderGatewayFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: g, error: E, severity: warning}
            exp_annotations: {summary: Requests at g keep failing with E.}
      - alertname: OffloaderGatewayFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: g, instance: a, reason: limit, severity: warning}
            exp_annotations: {summary: a turns clients away at gateway.max_connections.}
      - alertname: OffloaderGatewayWorkersDying
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: g, instance: a, severity: warning}
            exp_annotations: {summary: Workers of a keep ending.}
      - alertname: OffloaderGatewayNotReporting
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Prometheus has no metrics from any gateway.}
