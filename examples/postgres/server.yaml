# A server to try the operator on, and a claim for the backups. Choose another password for any real use.
apiVersion: v1
kind: Secret
metadata: {name: postgres}
stringData: {password: only-for-trying}
---
apiVersion: v1
kind: Service
metadata: {name: postgres}
spec:
  selector: {app: postgres}
  ports: [{port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: postgres}
spec:
  serviceName: postgres
  selector: {matchLabels: {app: postgres}}
  template:
    metadata: {labels: {app: postgres}}
    spec:
      securityContext: {runAsUser: 999, fsGroup: 999}
      initContainers:
        - name: init
          image: postgres:18
          command:
            - sh
            - -ec
            - |
              test -d /data/postgres && exit
              rm -rf /data/new
              initdb --username=admin --pwfile=/secret/password --auth=scram-sha-256 --encoding=UTF8 /data/new
              echo "host all all all scram-sha-256" >> /data/new/pg_hba.conf
              mv /data/new /data/postgres
          volumeMounts: [{name: data, mountPath: /data}, {name: secret, mountPath: /secret}]
      containers:
        - name: postgres
          image: postgres:18
          # Kubernetes opens a volume to the pod's group, which PostgreSQL refuses.
          command: [sh, -ec, 'chmod 700 /data/postgres; exec postgres -D /data/postgres -h 0.0.0.0 -k /tmp']
          ports: [{containerPort: 5432}]
          readinessProbe: {exec: {command: [pg_isready, -qh, 127.0.0.1]}}
          lifecycle: {preStop: {exec: {command: [pg_ctl, stop, -D, /data/postgres]}}}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: secret, secret: {secretName: postgres}}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: backups}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
