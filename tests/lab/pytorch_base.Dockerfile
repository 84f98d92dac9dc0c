# A stand-in for NVIDIA's PyTorch image: an old Python with an old torch, for x86 and the CPU. Its context is docker/.
ARG BASE=debian:trixie-slim
FROM ${BASE} AS vendor
COPY build-tools install-python.py /docker/
RUN sh /docker/build-tools && /tools/bin/pip install --quiet --no-cache-dir py-rattler==0.30.0
# JetPack 5 has 3.8 and 2.0.
ARG PYTHON=3.6
ARG TORCH=1.9
RUN echo "python=$PYTHON pytorch[version=\"$TORCH.*\",build=\"cpu*\"] numpy pip" >/specs.txt \
 && /tools/bin/python /docker/install-python.py /specs.txt amd64 /opt/vendor

FROM ${BASE}
COPY --from=vendor /opt/vendor /opt/vendor
ENV PATH=/opt/vendor/bin:$PATH
