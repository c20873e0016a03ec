# One image for the UI, the daemon, the workers and the command line. Build it from the repository's root.
# With `--build-arg RENDER=1` it has Playwright and Chromium too.
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml README.md requirements-dev.txt ./
COPY crawl_pipeline crawl_pipeline
ARG RENDER
# The development lock pins the extras too.
RUN python -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-cache-dir --constraint requirements-dev.txt ".[cluster${RENDER:+,render}]"

FROM python:3.11-slim-bookworm
ARG RENDER
RUN if [ -n "${RENDER:-}" ]; then \
        apt-get update \
     && apt-get install --yes --no-install-recommends chromium-headless-shell fonts-liberation fonts-noto-cjk \
     && rm -rf /var/lib/apt/lists/*; \
    fi
RUN useradd --uid 1000 --create-home crawler \
 && install --directory --owner crawler /var/lib/crawl-pipeline /opt/dagster/dagster_home
COPY --from=build /opt/venv /opt/venv
COPY deploy/entrypoint.sh deploy/dagster_celery_config.py workspace.yaml /opt/crawl-pipeline/
COPY deploy/dagster.yaml /opt/dagster/dagster_home/

# Every wave records this. An image cannot know its own digest, so set the variable at run time if you have one.
ARG IMAGE=crawl-pipeline:local
ENV CRAWL_PIPELINE_IMAGE=${IMAGE} \
    CRAWL_PIPELINE_STUDIES=/var/lib/crawl-pipeline \
    DAGSTER_HOME=/opt/dagster/dagster_home \
    PATH=/opt/venv/bin:${PATH} \
    PYTHONPATH=/opt/crawl-pipeline \
    PYTHONUNBUFFERED=1
USER 1000
WORKDIR /var/lib/crawl-pipeline
ENTRYPOINT ["/opt/crawl-pipeline/entrypoint.sh", "/studies"]
CMD ["crawl-pipeline", "--help"]
