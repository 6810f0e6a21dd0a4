# arrayd, and a Prometheus that scrapes it. docs/deployment.md says how to make the two secrets.
name: arrayd

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  arrayd:
    <<: *confined
    image: arrayd
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      ARRAYD_TOKEN_FILE: /run/secrets/tokens
    secrets: [tokens]
    # Loopback only, since without TLS the tokens travel in the clear.
    ports: ["127.0.0.1:7117:7117"]
    volumes: ["arrays:/data"]
    # arrayd takes 70% of this as its --memory.
    mem_limit: 4g
    # Longer than the 25 s for which arrayd drains.
    stop_grace_period: 30s

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    secrets: [read-token]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - metrics:/prometheus

secrets:
  tokens:
    file: secrets/tokens
  read-token:
    file: secrets/read-token

volumes:
  arrays:
  metrics:
