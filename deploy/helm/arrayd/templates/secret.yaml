{{- if and .Values.auth.allowAnonymous .Values.auth.existingSecret }}
{{- fail "auth.allowAnonymous and auth.existingSecret exclude each other" }}
{{- end }}
{{- if not (or .Values.auth.allowAnonymous .Values.auth.existingSecret) }}
{{- $name := include "arrayd.tokenSecret" . }}
{{- /* An upgrade keeps the tokens that clients already hold. */}}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
{{- $call := get $kept "call" | b64dec | default (randAlphaNum 40) }}
{{- $read := get $kept "read" | b64dec | default (randAlphaNum 40) }}
{{- $write := get $kept "write" | b64dec | default (randAlphaNum 40) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "arrayd.labels" . | nindent 4 }}
data:
  tokens: {{ printf "%s call\n%s read\n%s write\n" $call $read $write | b64enc | quote }}
  call: {{ $call | b64enc | quote }}
  read: {{ $read | b64enc | quote }}
  write: {{ $write | b64enc | quote }}
{{- end }}
