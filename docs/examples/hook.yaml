# Runs hook.py for a StatefulSet named store. First:
#   kubectl create configmap store-hook --from-file=hook.py
apiVersion: apps/v1
kind: Deployment
metadata:
  name: store-hook
  namespace: default
spec:
  # While the hook cannot be reached, none of the store's nodes can go.
  replicas: 2
  selector:
    matchLabels: { app: store-hook }
  template:
    metadata:
      labels: { app: store-hook }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: hook
          image: docker.io/library/python:3.11-slim
          command: [python3, /hook/hook.py, "0.0.0.0:8080"]
          args:
            - http://store-0.store:9000/in-sync
            - http://store-1.store:9000/in-sync
            - http://store-2.store:9000/in-sync
          readinessProbe:
            tcpSocket: { port: 8080 }
            periodSeconds: 2
          # Serves on until the Service's proxies have dropped the pod.
          lifecycle:
            preStop:
              sleep: { seconds: 2 }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: hook, mountPath: /hook }
      volumes:
        - name: hook
          configMap: { name: store-hook }
---
apiVersion: v1
kind: Service
metadata:
  name: store-hook
  namespace: default
spec:
  selector: { app: store-hook }
  ports:
    - port: 8080
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: store-hook
  namespace: default
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: store-hook }
---
apiVersion: nodedisruption.criteo.com/v1alpha1
kind: ApplicationDisruptionBudget
metadata:
  name: store
  namespace: default
spec:
  maxDisruptions: 1
  podSelector:
    matchLabels: { app: store }
  pvcSelector:
    matchLabels: { app: store }
  healthHook:
    url: http://store-hook.default.svc:8080/
