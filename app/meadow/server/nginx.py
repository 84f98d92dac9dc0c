"""Runs nginx in front of the SuperLink, which serves its Control API without authentication on the devices' port."""

import os
import resource
from pathlib import Path

from meadow.flower.field_encoding import KEEP_ALIVE, KEY_HEADER, OPEN_FILES
from meadow.keys import Certificates
from meadow.process.children import Child

# docs/security.md states these. A whole fleet can be behind one address.
LIMITS = {"DEVICE_RATE": 200, "ADDRESS_RATE": 2000, "CONNECTIONS": 2048, "UPLOADS": 512, "ADDRESS_UPLOADS": 64}

# nginx does not watch its standard input as our own children do. Without this, it would keep the port after a kill.
WITH_PARENT = 'exec 3<&0; (cat <&3 >/dev/null; kill -KILL 0) & exec "$0" "$@"'
IN_FOLDER = 'cd "$1" && shift || exit; '  # a socket's whole path may be too long

CONFIG = """\
{user}daemon off;
pid nginx.pid;
error_log stderr error;
worker_rlimit_nofile {files};
events {{ worker_connections {OPEN_FILES}; }}
http {{
    access_log off;
    server_tokens off;
    ssl_session_tickets off;  # no node resumes a session
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path unused;
    uwsgi_temp_path unused;
    scgi_temp_path unused;
    limit_req_zone $http_{key_header} zone=by_key:4m rate={DEVICE_RATE}r/s;
    limit_req_zone $binary_remote_addr zone=by_address:4m rate={ADDRESS_RATE}r/s;
    limit_conn_zone $binary_remote_addr zone=connections:4m;
    # A body of under 500 kB is no larger than any other call's, so it needs no turn. An empty key is not counted.
    map $content_length $upload_port {{ "~^[0-4]?[0-9]{{1,5}}$" ""; default $server_port; }}
    map $upload_port $upload_address {{ "" ""; default $binary_remote_addr; }}
    limit_conn_zone $upload_port zone=uploads:64k;
    limit_conn_zone $upload_address zone=uploads_by_address:4m;
    limit_req zone=by_key burst={DEVICE_RATE} nodelay;
    limit_req zone=by_address burst={ADDRESS_RATE} nodelay;
    limit_req_status 429;
    limit_conn_status 429;
    limit_req_log_level info;
    limit_conn_log_level info;
    proxy_http_version 1.1;
    proxy_set_header Connection "";
    proxy_buffers 8 64k;  # a small model needs no temporary file
    upstream superlink {{
        server {superlink};
        keepalive {CONNECTIONS};  # each waiting device holds one
        keepalive_timeout {KEEP_ALIVE}s;
    }}
    server {{
        listen {port} ssl backlog={OPEN_FILES};
        ssl_protocols TLSv1.2 TLSv1.3;
        ssl_certificate "{certificate}";
        ssl_certificate_key "{key}";
        # Match the path as it was sent, which is what the SuperLink will get.
        if ($request_uri !~ "^/v1/fleet/[a-z-]+$") {{ return 404; }}
        location / {{
            client_max_body_size 512k;
            limit_conn connections {CONNECTIONS};
            proxy_pass {scheme}://superlink;
        }}
        location /v1/fleet/push-object {{
            client_max_body_size 6m;
            limit_conn connections {CONNECTIONS};
            # nginx reads the body before the SuperLink checks the key, so a peer without one can hold these.
            limit_conn uploads_by_address {ADDRESS_UPLOADS};
            limit_conn uploads {UPLOADS};
            proxy_pass {scheme}://superlink;
        }}
    }}
}}
"""


def start_nginx(folder: Path, port: int, superlink: str, certificates: Certificates, log: Path | None) -> Child:
    """`superlink` is HOST:PORT, or `unix:` and a socket in `folder`."""
    folder.mkdir(exist_ok=True)
    folder = folder.absolute()
    config = folder / "nginx.conf"
    user = "user root;\n" if os.getuid() == 0 else ""  # else workers run as `nobody`, who cannot enter the folder
    tls = {"certificate": certificates.server.absolute(), "key": certificates.server_key.absolute()}
    shared = {"key_header": KEY_HEADER.lower().replace("-", "_"), "KEEP_ALIVE": KEEP_ALIVE, "OPEN_FILES": OPEN_FILES}
    upstream = {"superlink": superlink, "scheme": "http" if superlink.startswith("unix:") else "https"}
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # asked for more, nginx would keep its soft limit
    files = OPEN_FILES if most == resource.RLIM_INFINITY else min(OPEN_FILES, most)
    config.write_text(CONFIG.format(user=user, port=port, files=files, **upstream, **shared, **tls, **LIMITS))
    script = IN_FOLDER + WITH_PARENT
    return Child(["sh", "-c", script, "nginx", folder, "-e", "stderr", "-p", folder, "-c", config], log)
