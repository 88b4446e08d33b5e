# From the root of a clone: docker build -f deploy/Dockerfile -t offloader .
# It has the extras `sql`, `iceberg` and `kafka`. For more, add: --build-arg EXTRAS=gcs,azure
FROM python:3.12-bookworm AS build
ARG EXTRAS=""
COPY . /source
# pip only warns of an extra that does not exist.
RUN python -c "import sys, tomllib; \
known = tomllib.load(sys.stdin.buffer)['project']['optional-dependencies']; \
unknown = set(sys.argv[1].split(',')) - {'', *known}; \
sys.exit(f'EXTRAS may have only these, with commas: {sorted(known)}' if unknown else 0)" \
    "$EXTRAS" < /source/pyproject.toml
# The install succeeds even if the C extensions do not compile, so check that they did.
RUN python -m venv /opt/offloader \
    && /opt/offloader/bin/pip install --no-cache-dir "/source[sql,iceberg,kafka${EXTRAS:+,$EXTRAS}]" \
    && /opt/offloader/bin/python -I -c "from offloader.doctor.kernels import interpreted_kernels as missing; assert not missing()"

FROM python:3.12-slim-bookworm
COPY --from=build /opt/offloader /opt/offloader
RUN useradd --uid 10001 --create-home offloader
USER 10001
ENV PATH=/opt/offloader/bin:$PATH OFFLOADER_CONFIG=/etc/offloader/offloader.yaml
ENTRYPOINT ["offloader"]
CMD ["run", "--every", "5m", "--log-format", "json"]
