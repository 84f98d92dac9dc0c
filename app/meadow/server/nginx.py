"""nginx, in front of the SuperLink: Flower serves its Control API, without authentication, on the devices' port."""

import os
from pathlib import Path

from meadow.keys import Certificates
from meadow.processes import Child

CONFIG = """\
{user}daemon off;
pid nginx.pid;
error_log stderr error;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    server_tokens off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path unused;
    uwsgi_temp_path unused;
    scgi_temp_path unused;
    upstream superlink {{
        server {superlink};
        keepalive 32;
        keepalive_timeout 4s;  # the SuperLink closes an idle connection after 5 s
    }}
    server {{
        listen {port} ssl;
        ssl_protocols TLSv1.2 TLSv1.3;
        ssl_certificate "{certificate}";
        ssl_certificate_key "{key}";
        client_max_body_size 6m;
        location / {{
            # On the path as it was sent, which is what the SuperLink will get.
            if ($request_uri !~ "^/v1/fleet/[a-z-]+$") {{ return 404; }}
            proxy_pass https://superlink;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
        }}
    }}
}}
"""


def start_nginx(folder: Path, port: int, superlink: str, certificates: Certificates, log: Path | None) -> Child:
    folder.mkdir(exist_ok=True)
    config = folder / "nginx.conf"
    user = "user root;\n" if os.getuid() == 0 else ""  # or its workers become nobody, who cannot enter the folder
    tls = {"certificate": certificates.server, "key": certificates.server_key}
    config.write_text(CONFIG.format(user=user, port=port, superlink=superlink, **tls))
    return Child(["nginx", "-e", "stderr", "-p", folder, "-c", config], log)
