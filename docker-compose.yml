# Copy .env.example to .env, fill in its passwords, then: docker compose up --build
name: ledgerflow

x-settings: &settings
  LEDGERFLOW_APP: ${LEDGERFLOW_APP:-ledgerflow.demo.meeting}
  LEDGERFLOW_DATABASE_URL: postgresql://ledgerflow:${POSTGRES_PASSWORD:?set it in .env (see .env.example)}@postgres:5432/ledgerflow
  LEDGERFLOW_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env (see .env.example)}@redis:6379/0
  LEDGERFLOW_LOG_LEVEL:
  LEDGERFLOW_LOG_FORMAT:
  LEDGERFLOW_RETENTION_DAYS:

x-process: &process
  build: .
  init: true
  restart: unless-stopped
  environment: *settings
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-health: &health
  interval: 30s
  timeout: 10s
  retries: 3
  start_period: 30s

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    command: [postgres, -c, max_connections=200]
    shm_size: 256mb
    environment:
      POSTGRES_USER: ledgerflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env (see .env.example)}
    volumes:
      - ledger:/var/lib/postgresql
    healthcheck:
      # Over TCP: the temporary server that initialises the database listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=ledgerflow]
      interval: 2s
      retries: 60

  redis:
    image: redis:8
    restart: unless-stopped
    user: redis
    # The password stays off the command line. Nothing is saved, since the ledger refills an empty broker.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<CONFIG
        requirepass "$$REDISCLI_AUTH"
        save ""
        CONFIG
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env (see .env.example)}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      retries: 60

  migrate:
    <<: *process
    command: [ledgerflow, migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  # Only workers run your code, so only they get it and the keys. For more: --scale worker=4
  worker:
    <<: *process
    command: [ledgerflow, worker]
    stop_grace_period: 2m
    # All of .env, so that each `Model(api_key_env=)` and your own code find their keys. `environment` overrides it.
    env_file:
      - {path: .env, required: false}
    environment:
      <<: *settings
      LEDGERFLOW_PROMOTE:
      LEDGERFLOW_MODEL:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      LEDGERFLOW_FLOWER_AUTH: ""
    volumes:
      - ${APP_FOLDER:-./examples}:/app:ro
      - files:/data
    healthcheck:
      <<: *health
      test: [CMD, ledgerflow, health, worker]

  orchestrator:
    <<: *process
    command: [ledgerflow, orchestrator]
    healthcheck:
      <<: *health
      test: [CMD, ledgerflow, health, orchestrator]

  beat:
    <<: *process
    command: [ledgerflow, beat]
    healthcheck:
      <<: *health
      test: [CMD, ledgerflow, health, beat]

  serve:
    <<: *process
    command: [ledgerflow, serve, --host, 0.0.0.0, --port, "8000"]
    ports:
      - ${PUBLISH_ADDRESS:-127.0.0.1}:${PORT:-8000}:8000
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]

  flower:
    <<: *process
    command: [ledgerflow, flower, --host, 0.0.0.0, --port, "5555"]
    environment:
      <<: *settings
      LEDGERFLOW_FLOWER_AUTH: ${LEDGERFLOW_FLOWER_AUTH:?set it in .env to user:password}
    ports:
      - ${PUBLISH_ADDRESS:-127.0.0.1}:${FLOWER_PORT:-5555}:5555
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5555/healthcheck')"]

volumes:
  ledger:
  files:
