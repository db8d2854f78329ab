# Scrapes each Ray node. Do not scrape /metrics as well, which would count everything twice.
global:
  scrape_interval: 10s
  evaluation_interval: 10s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: jev-serve
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [jev]}  # where cluster/base/scraping.yaml lets it list pods
        selectors:
          - {role: pod, label: "ray.io/is-ray-node=yes"}
    relabel_configs:
      - source_labels:
          - __meta_kubernetes_pod_label_ray_io_cluster
          - __meta_kubernetes_pod_container_port_name
        regex: jev-.*;metrics
        action: keep
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: pod
