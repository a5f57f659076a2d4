global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

# The gateway has the figures of every process.
scrape_configs:
  - job_name: flyrank
    static_configs:
      - targets: ["gateway:8750"]
