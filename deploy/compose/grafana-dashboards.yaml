apiVersion: 1
providers:
  - name: Tessera
    type: file
    options: {path: /etc/grafana/dashboards}
