# The container that holds a test host's network and disk, and injects faults into them.
ARG BASE
FROM ${BASE}
RUN apt-get update && apt-get install -y --no-install-recommends iproute2 libfaketime nftables
CMD ["sleep", "infinity"]
