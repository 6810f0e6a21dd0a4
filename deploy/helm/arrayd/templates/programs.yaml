{{- if .Values.programs }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "arrayd.name" . }}-programs
  labels: {{- include "arrayd.labels" . | nindent 4 }}
data:
  {{- range $name, $program := .Values.programs }}
  {{- /* Text, as from --set-file, is kept as it is: Helm would sort its keys and round its large integers. */}}
  {{- $text := kindIs "string" $program | ternary $program (toJson $program) | trimPrefix "\ufeff" | trim }}
  {{- $fields := fromJson $text }}
  {{- if not (hasKey $fields "expr") }}
  {{- fail (printf "programs.%s must be an object with the key expr, or the JSON of one" $name) }}
  {{- end }}
  {{- $inputs := $fields.inputs | default dict }}
  {{- $outputs := $fields.outputs | default list }}
  {{- if or (hasKey $inputs "true") (hasKey $inputs "false") (has true $outputs) (has false $outputs) }}
  {{- fail (printf "programs.%s has a name that YAML reads as a boolean, such as y or n: quote it" $name) }}
  {{- end }}
  {{- /* A ConfigMap's key cannot hold every name, so the name goes in the file. */}}
  {{- if not (hasKey $fields "name") }}
  {{- $text = printf "{\"name\":%s,%s" (toJson $name) (trimPrefix "{" $text) }}
  {{- end }}
  {{- $file := printf "%s-%s.json" (regexReplaceAll "[^A-Za-z0-9]" $name "-" | trunc 200) (sha256sum $name | trunc 8) }}
  {{ quote $file }}: {{ toJson $text }}
  {{- end }}
{{- end }}
