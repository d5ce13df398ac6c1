global:
  scrape_interval: 10s
rule_files: [rules.yml]
scrape_configs:
  - job_name: bitraster
    static_configs:
      - targets: ["bitraster:9464"]
