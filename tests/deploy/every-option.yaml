# Values that turn on every option of the chart.
image: {repository: example/arrayd, pullSecrets: [{name: pull}]}
autoscaling: {enabled: true}
auth: {existingSecret: our-tokens}
tls: {existingSecret: our-certificate}
programs:
  lab/scale:
    expr: x * gain
    inputs:
      x: {dtype: float32, shape: [null, 3]}
      gain: {dtype: float32, shape: [], default: 2}
persistence: {size: 1Ti, storageClass: fast}
gpu: {enabled: true, runtimeClassName: nvidia}
service: {type: LoadBalancer, port: 443}
env: {ARRAYD_MAX_RESULT: 2000000000, ARRAYD_CORS_ORIGIN: "https://example.org"}
envFrom: [{secretRef: {name: our-keys}}]
volumes: [{name: scans, persistentVolumeClaim: {claimName: our-scans}}]
volumeMounts: [{name: scans, mountPath: /scans, readOnly: true}]
serviceAccountName: our-reader
podAnnotations: {team: signals}
nodeSelector: {pool: gpu}
tolerations: [{key: nvidia.com/gpu, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: Exists}]}]
