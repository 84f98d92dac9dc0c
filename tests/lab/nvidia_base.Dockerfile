# A stand-in for NVIDIA's TensorFlow image, with what NVIDIA's recipes set beside TensorFlow itself.
ARG BASE
FROM ${BASE}
# The vendor's folders come first, and one holds a package that the node's Python must not load.
RUN mkdir -p /usr/local/cuda/lib64 /opt/vendor-site/flwr /etc/pip /opt/nvidia \
 && echo 'raise ImportError' >/opt/vendor-site/flwr/__init__.py \
 && touch /etc/pip/constraint.txt /etc/shinit_v2 && install -d -m 700 /workspace \
 && printf '#!/bin/sh\necho "== TensorFlow =="\nexit 1\n' >/opt/nvidia/nvidia_entrypoint.sh \
 && chmod 755 /opt/nvidia/nvidia_entrypoint.sh
ENV PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=cpp PYTHONPATH=/opt/vendor-site PYTHONIOENCODING=utf-8 \
    PATH=/usr/local/cuda/bin:$PATH LD_LIBRARY_PATH=/usr/local/cuda/lib64: BASH_ENV=/etc/bash.bashrc ENV=/etc/shinit_v2 \
    PIP_CONSTRAINT=/etc/pip/constraint.txt LANG= DEBIAN_FRONTEND=noninteractive
WORKDIR /workspace
USER nobody
ENTRYPOINT ["/opt/nvidia/nvidia_entrypoint.sh"]
CMD ["/bin/bash"]
