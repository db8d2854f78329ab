apiVersion: 1
providers:
  - name: jev-serve
    type: file
    options:
      path: /etc/grafana/dashboards
