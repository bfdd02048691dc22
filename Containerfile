FROM python:3.11-slim-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
COPY . /source
RUN python -m venv /opt/edgellm && /opt/edgellm/bin/pip install --no-cache-dir /source

FROM python:3.11-slim-bookworm
COPY --from=build /opt/edgellm /opt/edgellm
COPY packaging/healthcheck.py /healthcheck.py
RUN useradd --system --home-dir /data edgellm && install -d -o edgellm /data
ENV PATH=/opt/edgellm/bin:$PATH XDG_DATA_HOME=/data XDG_STATE_HOME=/data/state HF_HOME=/data/hub
USER edgellm
VOLUME /data
EXPOSE 11434
# The first start downloads and converts a model. The first pass ends the start period.
HEALTHCHECK --interval=60s --start-period=2h CMD ["python", "/healthcheck.py"]
ENTRYPOINT ["edgellm"]
