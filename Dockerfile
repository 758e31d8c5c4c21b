# The ingress operator. BASE is any image with python3 (3.11 or later) and its venv module.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
RUN python3 -m venv /venv
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY operator operator
RUN /venv/bin/pip install --no-cache-dir --no-compile --constraint constraints.txt .

FROM ${BASE}
# Python's own images ship the standard library without bytecode, and a read-only root cannot cache it.
# It is checked by hash, since a builder may round the files' times. Some test data does not compile.
COPY --from=build /venv /venv
RUN python3 -m compileall -f -qq --invalidation-mode checked-hash /venv/lib \
    "$(python3 -c "import sysconfig; print(sysconfig.get_path('stdlib'))")" || true
ENV PATH=/venv/bin:$PATH PYTHONUNBUFFERED=1 USER=operator
USER 65532:65532
ENTRYPOINT ["kopf", "run"]
CMD ["--all-namespaces", "-m", "kopfstand_ingress"]
