# Debian with a local folder of the packages that Meadow's images install, for a builder that has no network.
ARG BASE
FROM ${BASE} AS wheels
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates python3-pip
COPY locks/image.txt /
# The images take wheels for glibc 2.28, where pip alone would choose some for a newer one.
RUN pip download --quiet --no-deps --only-binary :all: --dest /srv/wheels --requirement /image.txt uv==0.13.15 \
      $(for glibc in _2_28 _2_27 _2_26 _2_24 _2_17 2014; do echo "--platform=manylinux${glibc}_$(uname -m)"; done)

FROM ${BASE} AS debs
RUN apt-get update && mkdir -p /srv/apt/partial && cd /srv/apt \
 && apt-get install -y --download-only --no-install-recommends -o Dir::Cache::archives=/srv/apt \
      binutils-multiarch ca-certificates nginx python3 python3-venv \
 && for file in *%3a*; do [ ! -e "$file" ] || mv "$file" "$(echo "$file" | sed 's/%3a/./')"; done \
 && apt-get install -y --no-install-recommends apt-utils && apt-ftparchive packages . >Packages

FROM ${BASE}
COPY --from=wheels /srv/wheels /srv/wheels
COPY --from=debs /srv/apt /srv/apt
RUN rm -f /etc/apt/sources.list.d/* && echo 'deb [trusted=yes] file:/srv/apt ./' >/etc/apt/sources.list \
 && mkdir /etc/uv && printf 'no-index = true\nfind-links = ["/srv/wheels"]\n' >/etc/uv/uv.toml
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/srv/wheels
