apiVersion: 1
providers:
  - name: Bitraster
    options: {path: /etc/grafana/dashboards}
