# A practice host: real sshd, and real Docker either installed or waiting in a local apt repository.

ARG BASE=debian:trixie-slim

FROM ${BASE} AS bare
RUN apt-get update && apt-get install -y --no-install-recommends iproute2 iptables openssh-server procps sudo apt-utils \
 && mkdir -p /srv/apt/partial /run/sshd && cd /srv/apt \
 && apt-get install -y --download-only --no-install-recommends -o Dir::Cache::archives=/srv/apt \
      docker.io $(apt-cache pkgnames docker-cli | grep -x docker-cli) \
 && for file in *%3a*; do [ ! -e "$file" ] || mv "$file" "$(echo "$file" | sed 's/%3a/./')"; done \
 && apt-ftparchive packages . >Packages \
 && rm -rf /var/lib/apt/lists/* /etc/apt/sources.list.d/* /etc/ssh/ssh_host_* \
 && echo 'deb [trusted=yes] file:/srv/apt ./' >/etc/apt/sources.list \
 && useradd --create-home --uid 1500 --shell /bin/bash --groups sudo,video lab
COPY boot service /usr/local/sbin/
RUN chmod 755 /usr/local/sbin/boot /usr/local/sbin/service
ENTRYPOINT ["/usr/local/sbin/boot"]

FROM bare AS docker
RUN apt-get update && apt-get install -y --no-install-recommends docker.io $(apt-cache pkgnames docker-cli | grep -x docker-cli) \
 && usermod -aG docker lab
