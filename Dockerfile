# The ingress operator. BASE is any image with python3 (3.11 or later) and its venv module.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
RUN python3 -m venv /venv
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY operator operator
RUN /venv/bin/pip install --no-cache-dir --compile --constraint constraints.txt .

FROM ${BASE}
# Python's own images ship the standard library without bytecode, and a read-only root cannot cache it.
RUN python3 -c "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2)"
COPY --from=build /venv /venv
ENV PATH=/venv/bin:$PATH PYTHONUNBUFFERED=1 USER=operator
USER 65532:65532
ENTRYPOINT ["kopf", "run"]
CMD ["--all-namespaces", "-m", "kopfstand_ingress"]
