{{/* The server's arguments, as a YAML list. It fails on values that would leave it open unasked. */}}
{{- define "gradwire.flags" -}}
{{- $v := .Values }}
{{- if has (int $v.service.port) (list 50052 9090) }}
{{- fail "service.port cannot be 50052 or 9090, which health and metrics use" }}
{{- end }}
{{- if and $v.tls.clientCaSecretName (not $v.tls.enabled) }}
{{- fail "tls.clientCaSecretName needs tls.enabled" }}
{{- end }}
{{- $authenticates := or $v.tokens.enabled (ne $v.tls.clientCaSecretName "") }}
{{- $own := dict
  "listen" (printf "[::]:%d" (int $v.service.port))
  "health_listen" "[::]:50052"
  "metrics_listen" (ternary "0.0.0.0:9090" "" $v.metrics.enabled)
  "backend" (ternary "cuda" "cpu" (gt (int $v.gpu.count) 0))
  "cache_dir" "/var/cache/gradwire/kernels"
  "cache_disk_mib" (mul $v.cache.sizeGi 768)
  "drain_seconds" (int $v.drainSeconds)
  "exit_with_stdin" ""
  "log_level" $v.logLevel
  "insecure" (not (and $v.tls.enabled $authenticates))
  "tls_cert" (ternary "/etc/gradwire/tls/tls.crt" "" $v.tls.enabled)
  "tls_key" (ternary "/etc/gradwire/tls/tls.key" "" $v.tls.enabled)
  "tls_client_ca" (ternary "/etc/gradwire/client-ca/ca.crt" "" (ne $v.tls.clientCaSecretName ""))
  "tokens" (ternary "/etc/gradwire/tokens/tokens" "" $v.tokens.enabled) }}
{{- range $name, $value := $own }}
{{- if hasKey $v.flags $name }}
{{- fail (printf "flags.%s is the chart's own to set" $name) }}
{{- end }}
{{- if ne (toString $value) "" }}
- {{ printf "--%s=%v" $name $value | quote }}
{{- end }}
{{- end }}
{{- range $name, $value := $v.flags }}
{{- /* Helm reads whole numbers as floats, and would print a million as 1e+06. */}}
- {{ printf "--%s=%v" $name (ternary (int64 $value) $value (kindIs "float64" $value)) | quote }}
{{- end }}
{{- end }}

{{/* The Secrets to mount, by their folder under /etc/gradwire. */}}
{{- define "gradwire.secrets" -}}
{{- if .Values.tls.enabled }}
tls: {{ required "set tls.secretName, or switch TLS off with tls.enabled=false" .Values.tls.secretName | quote }}
{{- end }}
{{- with .Values.tls.clientCaSecretName }}
client-ca: {{ quote . }}
{{- end }}
{{- if .Values.tokens.enabled }}
tokens: {{ required "set tokens.secretName, or switch tokens off with tokens.enabled=false" .Values.tokens.secretName | quote }}
{{- end }}
{{- end }}
