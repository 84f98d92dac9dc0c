# Python 3.6 and TensorFlow 2.6, about what NVIDIA's image for L4T r32 has, with pytest.
ARG BASE
FROM ${BASE}
RUN python3 -m pip install --quiet --no-cache-dir tensorflow-cpu==2.6.2 pytest==7.0.1
