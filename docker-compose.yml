# docker compose --profile gpu up, or --profile cpu.
# Ports are published on the host's loopback only, which is why no token is asked for.
name: bitraster

x-server: &server
  build: .
  image: bitraster:0.1.0
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  stop_grace_period: 30s
  ports: ["127.0.0.1:50051:50051"]
  networks:
    default:
      aliases: [bitraster]

services:
  server-gpu:
    <<: *server
    profiles: [gpu]
    command: [--device=cuda:0, --allow_unauthenticated, --audit_fraction=0.01]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  server-cpu:
    <<: *server
    profiles: [cpu]
    command: [--device=cpu, --allow_unauthenticated, --audit_fraction=0.01]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: [./deploy/prometheus:/etc/prometheus:ro]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/dashboards/bitraster.json:ro
    ports: ["127.0.0.1:3000:3000"]
