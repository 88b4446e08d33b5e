# For `offloader serve`. The replicas of one archive should share a job.
groups:
  - name: offloader-gateway
    rules:
      - alert: OffloaderGatewayNotReporting
        expr: absent(offloader_gateway_connections)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus has no metrics from any gateway.

      - alert: OffloaderGatewayStoreDown
        expr: max by (job) (offloader_gateway_store_down) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A gateway of {{ $labels.job }} cannot reach the store, and serves no history."

      - alert: OffloaderGatewayStalled
        expr: sum by (job) (offloader_gateway_stalled_subscriptions) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Subscriptions at {{ $labels.job }} are stalled. The log has the cause."

      - alert: OffloaderGatewayKafkaStalled
        expr: sum by (job) (rate(offloader_gateway_kafka_errors_total{code="corrupt_message"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Kafka consumers at {{ $labels.job }} have met a gap or damage. The log has the cause."

      # `for` is longer than the rate's window, so that one burst of failures does not fire it.
      - alert: OffloaderGatewayFailing
        expr: sum by (job, error) (rate(offloader_gateway_failures_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Requests at {{ $labels.job }} keep failing with {{ $labels.error }}."

      - alert: OffloaderGatewayFull
        expr: rate(offloader_gateway_refused_connections_total{reason="limit"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} turns clients away at gateway.max_connections."

      - alert: OffloaderGatewayWorkersDying
        expr: increase(offloader_gateway_worker_restarts_total[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "Workers of {{ $labels.instance }} keep ending."
