FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/tinyship \
    && /opt/tinyship/bin/pip install --no-cache-dir --constraint constraints.txt '.[postgres]'

FROM python:3.11-slim AS server
COPY --from=build /opt/tinyship /opt/tinyship
ENV PATH=/opt/tinyship/bin:$PATH
# A new volume takes its owner and mode from the folder that it is mounted on.
RUN useradd --uid 10001 --no-create-home --home-dir /tmp tinyship \
    && mkdir /srv/tinyship && cd /srv/tinyship \
    && install -d -o tinyship -g tinyship -m 700 data blobs keys keys/root keys/release keys/director keys/log
USER 10001
CMD ["tinyship", "--help"]

FROM caddy:2.11 AS proxy
COPY --chmod=644 deploy/Caddyfile /etc/caddy/Caddyfile
RUN mkdir -m 700 /srv/caddy && chown 10002 /srv/caddy
USER 10002
