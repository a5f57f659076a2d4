apiVersion: 1
providers:
  - name: flyrank
    folder: flyrank
    type: file
    options:
      path: /etc/grafana/dashboards
