{{- /* What values.schema.json cannot check, or could not explain. This file renders nothing. */ -}}
{{- $config := .Values.config }}
{{- $gateway := .Values.gateway }}
{{- $url := dig "store" "url" "" $config | trim }}

{{- if not .Values.image }}
{{- fail "Set image to the image that you built from deploy/Dockerfile." }}
{{- end }}
{{- if not $url }}
{{- fail "Set config.store.url, such as s3://BUCKET/PREFIX." }}
{{- end }}
{{- if and (not $config.pulsar) (or .Values.run.enabled (and $gateway.enabled (not $gateway.coldOnly))) }}
{{- fail "Set config.pulsar.service_url and config.pulsar.admin_url." }}
{{- end }}

{{- /* The schema's own error would print the password. */}}
{{- if regexMatch `://[^/"]*(@|:[^"]*@)` (toJson $config) }}
{{- fail "A URL in config has a user name or password, which would go into a ConfigMap. Remove it." }}
{{- end }}

{{- if hasKey $config "policies" }}
{{- fail "Remove config.policies. The chart makes that folder from the top-level value `policies`." }}
{{- end }}
{{- range $section, $keys := dict "gateway" (list "listen" "admin_listen" "kafka_listen" "peer_listen" "peer_host") "metrics" (list "listen") }}
{{- range $keys }}
{{- if dig $section . "" $config }}
{{- fail (printf "Remove config.%s.%s. The chart sets the addresses to listen at." $section .) }}
{{- end }}
{{- end }}
{{- end }}
{{- if dig "metrics" "textfile" "" $config }}
{{- fail "Nothing would read config.metrics.textfile in a pod. Set config.metrics.pushgateway instead." }}
{{- end }}

{{- /* Anywhere but on the volume, the archive would vanish with the pod that wrote it. */}}
{{- $volume := .Values.storeVolume }}
{{- if hasPrefix "file:" (lower $url) }}
{{- if not $volume.claimName }}
{{- fail "A file:// store needs storeVolume.claimName, or the archive would be lost with its pod." }}
{{- end }}
{{- $folder := regexReplaceAll "(?i)^file:(//)?" $url "" | clean }}
{{- if not (hasPrefix (print (clean $volume.mountPath) "/") (print $folder "/")) }}
{{- fail (printf "config.store.url must be at or under file://%s, where storeVolume is mounted." $volume.mountPath) }}
{{- end }}
{{- end }}

{{- range $component, $used := dict "run" (omit $config "gateway") "gateway" $config }}
{{- if (get $.Values $component).enabled }}
{{- $mounted := include "offloader.secrets" (list $ $component) | fromJson }}
{{- range regexFindAll `/etc/offloader-secrets/[^/"]+` (toJson $used) -1 }}
{{- if not (hasKey $mounted (base .)) }}
{{- fail (printf "config names a file in %s. Set secrets.%s or %s.secrets.%s to the Secret that has it." . (base .) $component (base .)) }}
{{- end }}
{{- end }}
{{- $account := (get $.Values $component).serviceAccount }}
{{- if not (or $account.create $account.name) }}
{{- fail (printf "Set %s.serviceAccount.name to an existing account, or let the chart create one." $component) }}
{{- end }}
{{- end }}
{{- end }}

{{- if and $gateway.enabled $gateway.coldOnly $gateway.adminApi }}
{{- fail "With gateway.coldOnly there is no admin API. Turn gateway.adminApi off." }}
{{- end }}
{{- if and $gateway.enabled $gateway.kafkaApi (not (dig "gateway" "kafka_advertised_address" "" $config)) (ne $gateway.service.type "ClusterIP") }}
{{- fail "Set config.gateway.kafka_advertised_address to the HOST:PORT at which Kafka clients reach the Service." }}
{{- end }}
{{- if and .Values.monitoring.enabled .Values.run.enabled (not (dig "metrics" "pushgateway" "" $config)) }}
{{- fail "monitoring needs config.metrics.pushgateway, since a run ends before Prometheus can scrape it." }}
{{- end }}
