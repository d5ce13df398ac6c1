# One `bitraster fit` on several pods: see docs/large-jobs.md. Change the lines that have comments.
apiVersion: v1
kind: Service
metadata:
  name: bitraster-fit
spec:
  # It only gives each pod a name, so that the ranks find the first.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: bitraster-fit
---
# The ranks trust whatever connects to them, so only they may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bitraster-fit
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: bitraster-fit
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: bitraster-fit
---
apiVersion: batch/v1
kind: Job
metadata:
  name: bitraster-fit
spec:
  completionMode: Indexed
  # The number of pods. Keep these two the same as --nnodes.
  completions: 2
  parallelism: 2
  # When a rank dies, every pod's container ends and starts again, and each of those counts.
  backoffLimit: 20
  template:
    metadata:
      labels:
        app.kubernetes.io/name: bitraster-fit
    spec:
      subdomain: bitraster-fit
      restartPolicy: OnFailure
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: rank
          # Built by `docker build --target ranks`.
          image: bitraster-ranks:0.1.0
          command:
            - torchrun
            - --nnodes=2
            # One for each of the pod's GPUs.
            - --nproc-per-node=1
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --master-addr=bitraster-fit-0.bitraster-fit
            - --master-port=29500
            - --module
            - bitraster
            - fit
          # What to fit. With --resume, it starts from the checkpoint if there is one.
          args: [/data/photos, --gaussians, --batch-size=4, --output=/data/fit, --resume]
          env:
            - name: JOB_COMPLETION_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          resources:
            requests: {cpu: "4", memory: 16Gi}
            # Without the GPU, the ranks run on the CPU.
            limits: {memory: 32Gi, nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: data
          persistentVolumeClaim:
            # A ReadWriteMany volume with the photographs. The first pod writes the results to it.
            claimName: bitraster-data
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
