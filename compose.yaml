# PostgreSQL, the API and two workers on one host. See docs/deployment.md.
name: refuto

x-refuto: &refuto
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  # Submissions and git run in bubblewrap, which needs user namespaces and its own /proc. Docker's defaults forbid both.
  security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
  volumes: [store:/data]
  depends_on:
    database: {condition: service_healthy}

x-archive: &archive
  REFUTO_DATABASE_URL: postgresql://refuto@database/refuto
  PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD to a long random string.}

services:
  database:
    image: postgres:15
    restart: unless-stopped
    command: [postgres, -c, max_connections=200]
    environment:
      POSTGRES_USER: refuto
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=refuto]
      interval: 2s
      retries: 30

  api:
    <<: *refuto
    # SERVE_FLAGS names the judges, such as: --model anthropic:claude-sonnet-5-6 --offer openai:gpt-6.2-sol
    command: serve --host 0.0.0.0 --no-worker ${SERVE_FLAGS:-}
    environment:
      <<: *archive
      REFUTO_MODELS_FILE: /etc/refuto/models.yaml
    volumes:
      - store:/data
      - ${REFUTO_MODELS_FILE:-/dev/null}:/etc/refuto/models.yaml:ro
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]

  worker:
    <<: *refuto
    command: worker
    deploy: {replicas: 2}
    # Only workers call models, so only they get keys. A variable without a value is forwarded if it is set.
    environment:
      <<: *archive
      ANTHROPIC_API_KEY:
      OPENAI_API_KEY:
      GOOGLE_API_KEY:
      GEMINI_API_KEY:
      AWS_BEARER_TOKEN_BEDROCK:
      AWS_REGION:
      AWS_DEFAULT_REGION:
      ANTHROPIC_BEDROCK_BASE_URL:
      GOOGLE_CLOUD_PROJECT:
      GOOGLE_CLOUD_LOCATION:
      GOOGLE_VERTEX_BASE_URL:
      ANTHROPIC_VERTEX_PROJECT_ID:
      ANTHROPIC_VERTEX_BASE_URL:
      CLOUD_ML_REGION:
      ANTHROPIC_FOUNDRY_BASE_URL:
      AZURE_OPENAI_AD_TOKEN:
      AZURE_OPENAI_API_KEY:
      AZURE_OPENAI_ENDPOINT:
      ANTHROPIC_FOUNDRY_API_KEY:
      ANTHROPIC_FOUNDRY_RESOURCE:
      ANTHROPIC_BASE_URL:
      OPENAI_BASE_URL:
      GOOGLE_GEMINI_BASE_URL:
      REFUTO_COMPATIBLE_API_KEY:
      REFUTO_MODEL_TIMEOUT:
      REFUTO_MODEL_IDLE_TIMEOUT:
      REFUTO_MODEL_CONCURRENCY:
      REFUTO_MODEL_ATTEMPTS:
      REFUTO_MODEL_BACKOFF:
      REFUTO_MODEL_REASKS:
      REFUTO_MODEL_PRICES:
      REFUTO_MODEL_CONTEXT_WINDOWS:
      REFUTO_MODEL_MAX_IMAGES:
      REFUTO_MODELS_LOOPBACK_ONLY:
      REFUTO_REPLY_CACHE:
      HTTPS_PROXY:
      HTTP_PROXY:
      NO_PROXY:
    # For any other variable, such as a profile's `key_env`.
    env_file: [{path: models.env, required: false}]
    # The address of a model server on the Docker host.
    extra_hosts: ["host.docker.internal:host-gateway"]
    shm_size: 1gb

volumes:
  database:
  store:
