# sandboxd in a container, from the .deb that `make packages` leaves in dist/.
# docs/guides/service.md gives the options that the container needs.
ARG BASE=debian:13-slim
FROM $BASE

COPY dist/sandboxd_*.deb /tmp/
# Go comes after `setup`, which would build its standard library in a folder that is thrown away.
ARG TOOLS="curl git golang-go jq ripgrep"
RUN apt-get update \
    && apt-get install -y --no-install-recommends /tmp/sandboxd_*.deb ca-certificates python3-pip-whl systemd-standalone-sysusers \
    && sandboxctl --state-dir /tmp/state setup \
    && mv /tmp/state/runtimes /var/lib/sandboxd-runtimes \
    && apt-get install -y --no-install-recommends $TOOLS \
    && install -d -m 700 -o sandboxd -g sandboxd /var/lib/sandboxd \
    && rm -rf /tmp/* /var/lib/apt/lists/* "$HOME/.cache"

USER sandboxd
ENV SANDBOXD_CONFIG=/etc/sandboxd/sandboxd.toml SANDBOXD_STATE_DIR=/var/lib/sandboxd
VOLUME /var/lib/sandboxd
CMD ["sandboxd"]
