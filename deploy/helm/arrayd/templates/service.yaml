apiVersion: v1
kind: Service
metadata:
  name: {{ include "arrayd.name" . }}
  labels: {{- include "arrayd.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "arrayd.selector" . | nindent 4 }}
  ports:
    - name: api
      port: {{ .Values.service.port }}
      targetPort: api
---
# Gives each pod a name of its own, by which a client finds the server that has its arrays.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "arrayd.name" . }}-pods
  labels: {{- include "arrayd.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "arrayd.selector" . | nindent 4 }}
  ports:
    - name: api
      port: 7117
