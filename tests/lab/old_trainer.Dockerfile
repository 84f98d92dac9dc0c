# A Jetson's old Python with pytest. PACKAGES has the framework, unless the base image brings it.
ARG BASE
FROM ${BASE}
ARG PACKAGES=
RUN python3 -m pip install --quiet --no-cache-dir ${PACKAGES} pytest==7.0.1
