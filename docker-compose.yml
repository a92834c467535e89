name: ltv

x-ltv: &ltv
  build: .
  user: "1000:1000"
  init: true
  restart: unless-stopped
  environment:
    LTV_HOME: /workspace
    LTV_AIRFLOW_DATABASE: postgresql+psycopg://ltv@postgres:5432/ltv
    LTV_AIRFLOW_API: http://api-server:8080
    PGPASSFILE: /secrets/pgpass
    # Inherited from your shell or from .env, if they are set there.
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_ENDPOINT_URL:
    AWS_REGION:
  volumes:
    - workspace:/workspace
    - secrets:/secrets:ro
    - decisions:/decisions
    - ${LTV_LOGS:-./workspace/landing}:/workspace/landing:ro
  depends_on:
    migrate: {condition: service_completed_successfully}

x-health: &health
  interval: 30s
  timeout: 30s
  retries: 5
  start_period: 2m

services:
  secrets:
    <<: *ltv
    command: [ltv, secrets, /secrets]
    restart: "no"
    volumes: [secrets:/secrets]
    depends_on: {}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: ltv
      POSTGRES_DB: ltv
      POSTGRES_PASSWORD_FILE: /secrets/postgres_password
    volumes: [postgres:/var/lib/postgresql/data, secrets:/secrets:ro]
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --host, postgres, --port, "5432", --username, ltv]
      interval: 5s
    depends_on:
      secrets: {condition: service_completed_successfully}

  migrate:
    <<: *ltv
    command: [ltv, airflow, db, migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  api-server:
    <<: *ltv
    command: [ltv, airflow, api-server, --host, 0.0.0.0, --port, "8080"]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8080/api/v2/monitor/health').raise_for_status()"]

  scheduler:
    <<: *ltv
    command: [ltv, airflow, scheduler, --skip-serve-logs]
    healthcheck:
      <<: *health
      test: [CMD, ltv, airflow, jobs, check, --job-type, SchedulerJob]
    depends_on:
      api-server: {condition: service_healthy}

  dag-processor:
    <<: *ltv
    command: [ltv, airflow, dag-processor]
    healthcheck:
      <<: *health
      test: [CMD, ltv, airflow, jobs, check, --job-type, DagProcessorJob]

  triggerer:
    <<: *ltv
    command: [ltv, airflow, triggerer, --skip-serve-logs]
    healthcheck:
      <<: *health
      test: [CMD, ltv, airflow, jobs, check, --job-type, TriggererJob]

  ranker:
    <<: *ltv
    command:
      - sh
      - -c
      - LTV_TOKEN=$$(cat /secrets/ranker_token) exec ltv serve --host 0.0.0.0 --port 8000 --decisions /decisions
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 30s
    healthcheck:
      <<: *health
      test:
        - CMD
        - python
        - -c
        - >-
          import httpx;
          token = open('/secrets/ranker_token').read();
          httpx.get('http://127.0.0.1:8000/health', headers={'Authorization': f'Bearer {token}'}).raise_for_status()
    depends_on:
      secrets: {condition: service_completed_successfully}

volumes:
  postgres:
  secrets:
  workspace:
  decisions:
