FROM python:3.14-slim

# Triton compiles its launcher with gcc, and Numba's quickest threads are OpenMP's.
RUN apt-get update \
 && apt-get install -y --no-install-recommends gcc libc6-dev libgomp1 \
 && rm -rf /var/lib/apt/lists/*

COPY . /opt/flyrank
RUN pip install --no-cache-dir "/opt/flyrank[media]"

# A new volume takes the owner of the folder that it covers.
ARG PUID=1000 PGID=1000
RUN groupadd --non-unique --gid "$PGID" flyrank \
 && useradd --non-unique --uid "$PUID" --gid "$PGID" --home-dir /srv/cache flyrank \
 && install -d -m 700 -o "$PUID" -g "$PGID" /srv/collection /srv/cache
USER flyrank

ENV HOME=/srv/cache NUMBA_CACHE_DIR=/srv/cache/numba FLYRANK_COLLECTION=/srv/collection
CMD ["flyrank", "--help"]
