# From the root of a clone: docker build -f deploy/Dockerfile -t offloader .
FROM python:3.12-bookworm AS build
COPY . /source
# The install succeeds even if the C extensions do not compile, so check that they did.
RUN python -m venv /opt/offloader \
    && /opt/offloader/bin/pip install --no-cache-dir /source \
    && /opt/offloader/bin/python -I -c "from offloader.segment import COMPILED; assert COMPILED"

FROM python:3.12-slim-bookworm
COPY --from=build /opt/offloader /opt/offloader
RUN useradd --uid 10001 --create-home offloader
USER 10001
ENV PATH=/opt/offloader/bin:$PATH OFFLOADER_CONFIG=/etc/offloader/offloader.yaml
ENTRYPOINT ["offloader"]
CMD ["run", "--every", "5m", "--log-format", "json"]
