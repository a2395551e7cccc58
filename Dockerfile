# The API and the workers share this image. See docs/deployment.md.
FROM node:22-bookworm-slim AS node

FROM python:3.11-slim-bookworm

RUN apt-get update \
 && apt-get install -y --no-install-recommends \
      bubblewrap chromium-headless-shell fonts-liberation fonts-noto-cjk fonts-noto-color-emoji git \
      g++ make libreoffice-calc libreoffice-impress libreoffice-writer ripgrep \
 && rm -rf /var/lib/apt/lists/*

# Debian's own Node is too old for current front-end tools.
COPY --from=node /usr/local/bin/node /usr/local/bin/
COPY --from=node /usr/local/lib/node_modules/npm /usr/local/lib/node_modules/npm
COPY --from=node /usr/local/include/node /usr/local/include/node
RUN ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
 && ln -s ../lib/node_modules/npm/bin/npx-cli.js /usr/local/bin/npx

RUN --mount=target=/source pip install --no-cache-dir "/source[bedrock,s3]"

RUN useradd --create-home --uid 1000 refuto && install -d -o refuto -m 700 /data
USER refuto
# Overlays cannot write to the container's own file system, so the cache is on the volume too.
ENV REFUTO_STORE=/data REFUTO_CACHE_DIR=/data/app-cache
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["refuto"]
CMD ["serve", "--host", "0.0.0.0"]
