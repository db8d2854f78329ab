# For KubeRay 1.7.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: jev
spec:
  excludeHeadPodFromServeSvc: true
  serveConfigV2: each overlay puts its serve.yaml here
  rayClusterConfig:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300
      securityContext: &unprivileged
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
    authOptions:
      mode: token
      secretName: jev-ray-token
    gcsFaultToleranceOptions:
      redisAddress: jev-redis:6379
      redisPassword:
        valueFrom:
          secretKeyRef: {name: jev-redis, key: password}
    headGroupSpec:
      # Without num-gpus, a pod that lands on a GPU node would claim the node's GPUs.
      rayStartParams: {num-cpus: "0", num-gpus: "0"}
      template:
        metadata:
          labels: {app.kubernetes.io/part-of: jev-serve, jev-serve/role: head}
        spec:
          securityContext: &non_root
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ray-head
              image: jev-serve-cpu
              securityContext: *unprivileged
              env:
                # The head builds the application, which has a learner only if it has a store.
                - &store
                  name: JEV_STORE
                  valueFrom:
                    secretKeyRef: {name: jev-store, key: url}
                # Prometheus cannot mount this namespace's token. The network policy guards the port.
                - &open_metrics {name: RAY_AUTH_SKIP_METRICS, value: "1"}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {memory: 8Gi}
    workerGroupSpecs:
      - groupName: cpu
        minReplicas: 2
        maxReplicas: 8
        rayStartParams: {num-cpus: "4", num-gpus: "0"}
        template:
          metadata:
            labels: {app.kubernetes.io/part-of: jev-serve, jev-serve/role: cpu}
          spec:
            securityContext: *non_root
            automountServiceAccountToken: false
            terminationGracePeriodSeconds: 160
            containers:
              - name: ray-worker
                image: jev-serve-cpu
                securityContext: *unprivileged
                ports:
                  - {name: serve, containerPort: 8000}
                  - {name: metrics, containerPort: 8080}
                env:
                  - *store
                  - *open_metrics
                  - {name: PGSSLROOTCERT, value: /etc/jev-store/ca.crt}
                  - name: JEV_API_KEYS
                    valueFrom:
                      secretKeyRef: {name: jev-keys, key: api-keys}
                  - name: HF_TOKEN
                    valueFrom:
                      secretKeyRef: {name: jev-keys, key: hf-token, optional: true}
                  - name: JEV_REMOTE_KEY
                    valueFrom:
                      secretKeyRef: {name: jev-keys, key: remote-key, optional: true}
                  - {name: HF_HOME, value: /models}
                  # Ray would stop after 30 s, whatever the pod's grace period.
                  - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "150"}
                # During an upgrade, a new cluster gets no traffic until every part of it answers.
                # After that a pod stays in, so that callers get a 503 and tasks still answer.
                readinessProbe:
                  exec:
                    command:
                      - sh
                      - -c
                      - >-
                        get() { wget -q --no-proxy -T 3 -t 1 -O - "http://127.0.0.1:8000$1"; };
                        { test -e /tmp/served || get /ready | grep -q '"down":\[\]'; } &&
                        touch /tmp/served && get /-/healthz >/dev/null
                  periodSeconds: 5
                  timeoutSeconds: 8
                  failureThreshold: 1
                resources:
                  requests: {cpu: "4", memory: 10Gi}
                  limits: {memory: 10Gi}
                volumeMounts:
                  - {name: models, mountPath: /models}
                  - {name: store-ca, mountPath: /etc/jev-store, readOnly: true}
            volumes:
              - name: models
                persistentVolumeClaim: {claimName: jev-models}
              - name: store-ca
                secret: {secretName: jev-store, optional: true, items: [{key: ca.crt, path: ca.crt}]}
