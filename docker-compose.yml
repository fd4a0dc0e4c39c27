# A whole server behind TLS. Run deploy/make-env once, then `docker compose up --detach --wait`.
# docs/deployment.md has the rest.
name: tinyship

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # rotates, unlike the default

x-tinyship: &tinyship
  <<: *confined
  build: { context: ., dockerfile: deploy/Dockerfile, target: server }
  init: true

x-health: &health
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 2m

# For a process with no port. It touches this file while it does its work.
x-alive: &alive
  <<: *health
  test: [CMD-SHELL, 'test -n "$$(find "$$TINYSHIP_ALIVE_FILE" -mmin -1)"']

# A name with no value is taken from .env, if it is there.
x-worker-settings: &worker-settings
  TINYSHIP_BROKER: redis://:${REDIS_PASSWORD:?run deploy/make-env first}@redis:6379
  TINYSHIP_BLOBS: /srv/tinyship/blobs

x-service-settings: &service-settings
  <<: *worker-settings
  TINYSHIP_DATABASE: postgresql://tinyship:${POSTGRES_PASSWORD:?run deploy/make-env first}@postgres:5432/tinyship
  TINYSHIP_DATA: /srv/tinyship/data
  TINYSHIP_KEYS: /srv/tinyship/keys
  TINYSHIP_KEY_PASSPHRASE:
  TINYSHIP_POLL_SECONDS:
  TINYSHIP_PRIVATE_WEBHOOKS:

services:
  # Makes the schema, the keys and the first token, and exits. Local commands run here too.
  setup:
    <<: *tinyship
    command: [python, -m, tinyship_service, setup]
    restart: "no"
    environment: *service-settings
    volumes:
      - data:/srv/tinyship/data
      - blobs:/srv/tinyship/blobs
      - root-key:/srv/tinyship/keys/root
      - release-key:/srv/tinyship/keys/release
      - director-key:/srv/tinyship/keys/director
      - log-key:/srv/tinyship/keys/log
    networks: [database]
    depends_on:
      postgres: { condition: service_healthy }

  api:
    <<: *tinyship
    command: [python, -m, tinyship_service, api]
    environment:
      <<: *service-settings
      TINYSHIP_HOST: 0.0.0.0
      # Docker takes its networks from these. The port is not published, so clients come through the proxy.
      TINYSHIP_PROXIES: 10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,127.0.0.1
      TINYSHIP_MAX_MODEL_BYTES:
      TINYSHIP_ENROLMENTS_PER_MINUTE:
      TINYSHIP_FAILED_LOGINS_PER_MINUTE:
    volumes:
      - blobs:/srv/tinyship/blobs
      - director-key:/srv/tinyship/keys/director
    networks: [front, database, broker]
    depends_on: &ready
      setup: { condition: service_completed_successfully }
      redis: { condition: service_started }
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://localhost:8470/readyz')"]

  coordinator:
    <<: *tinyship
    command: [python, -m, tinyship_service, coordinator]
    environment:
      <<: *service-settings
      TINYSHIP_ALIVE_FILE: /tmp/alive
    volumes:
      - blobs:/srv/tinyship/blobs
      - release-key:/srv/tinyship/keys/release
      - log-key:/srv/tinyship/keys/log
    networks: [database, broker, outside] # webhooks go outside
    depends_on: *ready
    healthcheck: *alive

  # Runs untrusted models: no keys, no database, and no route off this machine.
  worker:
    <<: *tinyship
    command: [python, -m, tinyship_worker]
    environment:
      <<: *worker-settings
      TINYSHIP_ALIVE_FILE: /tmp/alive
      TINYSHIP_CONCURRENCY:
    volumes:
      - blobs:/srv/tinyship/blobs
    networks: [broker]
    depends_on: *ready
    healthcheck: *alive

  proxy:
    <<: *confined
    build: { context: ., dockerfile: deploy/Dockerfile, target: proxy }
    command: [caddy, run, --config, /etc/caddy/Caddyfile]
    cap_add: [NET_BIND_SERVICE] # the program is marked with it, and would not start without
    environment:
      DOMAIN: ${DOMAIN:?run deploy/make-env first}
      XDG_DATA_HOME: /srv/caddy
      XDG_CONFIG_HOME: /tmp
    ports: ["80:8080", "443:8443"]
    volumes:
      - certificates:/srv/caddy
    networks: [front, outside]
    depends_on:
      api: { condition: service_started }
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, "http://localhost:8081/readyz"]

  postgres:
    <<: *confined
    image: postgres:17
    user: postgres
    command: [postgres, -c, max_connections=300] # each API or coordinator takes up to 20
    environment:
      POSTGRES_USER: tinyship
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
      PGDATA: /var/lib/postgresql/data
    tmpfs: [/tmp, "/var/run/postgresql:mode=1777"]
    shm_size: 256m
    stop_grace_period: 1m
    volumes:
      - database:/var/lib/postgresql/data
    networks: [database]
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --quiet, --host, localhost, --username, tinyship]

  # Holds nothing that is not in the database, so it saves nothing.
  redis:
    <<: *confined
    image: redis:7
    user: redis
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    networks: [broker]
    healthcheck:
      <<: *health
      test: [CMD-SHELL, "redis-cli -h localhost ping | grep -q PONG"]

networks:
  front: { internal: true }
  database: { internal: true }
  broker: { internal: true }
  outside:

volumes:
  data:
  blobs:
  root-key:
  release-key:
  director-key:
  log-key:
  database:
  certificates:
