image:
  # No image is published: build deploy/Dockerfile, and push it where the cluster can pull it.
  repository: arrayd
  # By default the chart's appVersion, followed by -gpu if gpu.enabled.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A stored array belongs to the one server that stored it. Replicas share nothing, and the Service sends each
# connection to any of them. So more than one suits only `programs`, requests that carry their own inputs, and
# clients that address one pod by its name.
replicas: 1

# Replaces `replicas`, and the same holds. The arrays of a pod that is scaled away are out of reach until it is back.
autoscaling:
  enabled: false
  minReplicas: 1
  maxReplicas: 4
  targetCPUUtilizationPercentage: 70

auth:
  # A Secret whose key `tokens` has lines of `TOKEN call|read|write`. Without one, the chart makes a token of each
  # kind. The pods take up a change to this Secret, or to that of `tls`, without a restart.
  existingSecret: ""
  # Serves without tokens: whoever reaches the port can then read and change every array.
  allowAnonymous: false

tls:
  # A Secret of the type kubernetes.io/tls. Without one, tokens and arrays travel in the clear.
  existingSecret: ""

# Programs that every pod publishes at its start, by name, each as the body of PUT /v1/programs/NAME:
#   scale: {expr: "x * 2", inputs: {x: {dtype: float32, shape: [null, 3]}}}
# Or from a file: --set-file programs.scale=scale.json. YAML reads a bare y or n as a boolean, so quote such names.
programs: {}

# A volume for each pod. Without it, arrays are kept in memory and end with the process.
persistence:
  enabled: true
  size: 20Gi
  # Empty means the cluster's default.
  storageClass: ""

# arrayd takes its threads from the CPU limit, and 70% of the memory limit as its --memory.
resources:
  requests:
    cpu: "2"
    memory: 4Gi
  limits:
    cpu: "2"
    memory: 4Gi

# One card for each pod. It needs the image that is built with VARIANT=gpu.
gpu:
  enabled: false
  resource: nvidia.com/gpu
  # Such as nvidia, where that is not the nodes' default runtime.
  runtimeClassName: ""

service:
  type: ClusterIP
  port: 7117

# Any other setting, by its variable: {ARRAYD_TIMEOUT: 60s}.
env: {}
# Variables from elsewhere, such as the keys for S3: [{secretRef: {name: aws}}].
envFrom: []

# Folders for ARRAYD_MOUNT, ARRAYD_MOUNT_RW and ARRAYD_MOUNT_EDIT, as in a pod's and a container's spec.
volumes: []
volumeMounts: []

# The pods' identity, for ARRAYD_S3_INSTANCE_CREDENTIALS. Empty means the namespace's default.
serviceAccountName: ""

# A Dask worker in each pod, which computes on that pod's arrayd, and a scheduler for them. Whoever reaches the
# scheduler or a worker can run any code there, so keep them to the cluster's own network.
dask:
  enabled: false
  # An image with the Python package arrayd[dask], in the versions that your own programs have.
  image: ""
  # A Secret whose key `token` has one of the server's tokens. `read` is enough.
  tokenSecret: ""
  # Tasks that a worker has under way at once. They mostly wait for arrayd.
  threads: 2
  # Of each worker, and of the scheduler.
  resources:
    requests:
      cpu: 250m
      memory: 1Gi

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
