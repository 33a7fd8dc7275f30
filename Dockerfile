# Three images that share their layers, with the source last: the targets legation-runner, legation-kubernetes and legation.

# Any base with Python 3.11 or later, and its venv module, as `python3`; and either apt, or ssh, nft and git.
ARG BASE_IMAGE=python:3.13-slim
# For a build without a network, an image with a shell and with what hack/payload.py fetches in /payload.
ARG PAYLOAD_IMAGE=${BASE_IMAGE}

FROM ${PAYLOAD_IMAGE} AS payload
COPY requirements.lock hack/payload.py /src/
RUN test -d /payload || { python3 -m venv /fetch \
    && /fetch/bin/pip install --no-cache-dir --constraint /src/requirements.lock py-rattler \
    && /fetch/bin/python /src/payload.py /payload; }

FROM ${BASE_IMAGE} AS for-ansible
RUN { command -v ssh && test -x /usr/sbin/nft; } || { apt-get update \
    && apt-get install --yes --no-install-recommends nftables openssh-client && rm -r /var/lib/apt/lists/*; }
ENV PATH=/opt/legation/bin:/usr/local/bin:/usr/bin:/bin PYTHONUNBUFFERED=1
COPY requirements.lock /opt/
# ssh refuses a user who has no name.
RUN echo 'legation:x:65532:65532::/tmp:/bin/sh' >>/etc/passwd && echo 'legation:x:65532:' >>/etc/group \
    && python3 -m venv /opt/legation \
    && pip install --no-cache-dir --constraint /opt/requirements.lock ansible-core ansible-runner pywinrm

FROM for-ansible AS for-agent
RUN pip install --no-cache-dir --constraint /opt/requirements.lock \
    aiohttp aiohttp-socks cronsim jsonpatch kubernetes orjson prometheus-client psutil pydantic pyjwt typer tzdata uvloop

FROM for-agent AS for-operator
RUN command -v git || { apt-get update && apt-get install --yes --no-install-recommends git && rm -r /var/lib/apt/lists/*; }
# The lock holds every extra.
RUN pip install --no-cache-dir --no-deps --requirement /opt/requirements.lock

FROM for-ansible AS source
COPY pyproject.toml README.md LICENSE /src/
COPY charts /src/charts
COPY examples /src/examples
COPY operator /src/operator
RUN pip install --no-cache-dir --no-deps --no-warn-script-location --prefix /installed /src

FROM for-ansible AS legation-runner
COPY --from=payload /payload/runner /usr/share/ansible/collections
COPY --from=source /installed /opt/legation
USER 65532:65532
ENTRYPOINT ["python3", "-P", "-m", "legation.runner"]

FROM for-agent AS legation-kubernetes
COPY --from=payload /payload/bin/kubectl /payload/bin/helm /usr/local/bin/
COPY --from=payload /payload/runner /payload/kubernetes /usr/share/ansible/collections/
COPY --from=source /installed /opt/legation
USER 65532:65532
ENTRYPOINT ["legation"]

FROM for-operator AS legation
COPY --from=payload /payload/bin/cosign /usr/local/bin/
COPY --from=source /installed /opt/legation
USER 65532:65532
ENTRYPOINT ["legation"]
