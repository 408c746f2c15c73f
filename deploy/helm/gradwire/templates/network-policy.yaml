{{- if .Values.networkPolicy.enabled }}
# A server calls nobody, so all egress is denied. Probes come from the node, which no policy stops.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "gradwire.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "gradwire.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- /* A rule with no peers would admit everyone, so an empty list leaves its rule out. */}}
  ingress:
    {{- with .Values.networkPolicy.clients }}
    - ports: [{port: grpc}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- if and .Values.metrics.enabled .Values.networkPolicy.scrapers }}
    - ports: [{port: metrics}]
      from:
        {{- toYaml .Values.networkPolicy.scrapers | nindent 8 }}
    {{- end }}
{{- end }}
