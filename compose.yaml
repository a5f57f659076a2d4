# PHOTOS=~/Pictures GRAFANA_PASSWORD=… docker compose up --detach --build
# docker compose exec gateway flyrank status      prints the link
name: flyrank

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local} # which rotates

x-check: &check
  interval: 30s
  timeout: 10s
  start_period: 30m # the first start downloads the model and converts it
  start_interval: 3s

x-flyrank: &flyrank
  <<: *confined
  image: flyrank:local
  pull_policy: never
  user: ${PUID:-1000}:${PGID:-1000}
  init: true # or a stuck process, as number 1, would ignore the signal that ends it
  env_file: [{path: flyrank.env, required: false}] # for further FLYRANK_* settings
  environment: &settings
    FLYRANK_COLLECTION: /srv/collection
    FLYRANK_LOG_FORMAT: json
    FLYRANK_FETCHERS: 2
    FLYRANK_PEER: >-
      gateway=gateway:7100 fetcher-1=fetcher-1:7100 fetcher-2=fetcher-2:7100
      featurizer=featurizer:7100 trainer=trainer:7100 ranker=ranker:7100 indexer=indexer:7100
  # The indexer makes the collection, and in it the key of the bus.
  depends_on: {indexer: {condition: service_healthy}}
  volumes: ["collection:/srv/collection:ro", "cache:/srv/cache"]

x-photos: &photos
  type: bind
  source: ${PHOTOS:?set PHOTOS to the folder of your pictures}
  target: /srv/photos
  read_only: true
  bind: {create_host_path: false}

services:
  indexer:
    <<: *flyrank
    build: {context: ., args: {PUID: "${PUID:-1000}", PGID: "${PGID:-1000}"}}
    command: [flyrank, run, indexer, /srv/photos]
    healthcheck: {<<: *check, test: [CMD, flyrank, health, indexer]}
    depends_on: {}
    volumes: ["collection:/srv/collection", "cache:/srv/cache", *photos]

  gateway:
    <<: *flyrank
    command: [flyrank, run, gateway]
    healthcheck: {<<: *check, test: [CMD, flyrank, health, gateway]}
    environment: {<<: *settings, FLYRANK_HOST: 0.0.0.0, FLYRANK_PORT: 8750, FLYRANK_TCP_PORT: 8751}
    ports: ["127.0.0.1:8750:8750", "127.0.0.1:8751:8751"]
    volumes: ["collection:/srv/collection", *photos]

  fetcher-1: &fetcher
    <<: *flyrank
    command: [flyrank, run, fetcher-1]
    healthcheck: {<<: *check, test: [CMD, flyrank, health, fetcher-1]}
    volumes: ["collection:/srv/collection:ro", *photos]

  fetcher-2:
    <<: *fetcher
    command: [flyrank, run, fetcher-2]
    healthcheck: {<<: *check, test: [CMD, flyrank, health, fetcher-2]}

  featurizer:
    <<: *flyrank
    command: [flyrank, run, featurizer]
    healthcheck: {<<: *check, test: [CMD, flyrank, health, featurizer]}

  trainer:
    <<: *flyrank
    command: [flyrank, run, trainer]
    healthcheck: {<<: *check, test: [CMD, flyrank, health, trainer]}

  ranker:
    <<: *flyrank
    command: [flyrank, run, ranker]
    healthcheck: {<<: *check, test: [CMD, flyrank, health, ranker]}

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    user: nobody
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    healthcheck: {<<: *check, test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]}
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./dashboards:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    user: "472"
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a GRAFANA_PASSWORD for its user admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/queries.json
      # Nothing leaves the machine.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    healthcheck: {<<: *check, test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]}
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./dashboards/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./dashboards/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  collection: # holds your saved concepts
  cache:
  prometheus:
  grafana:
