"""The programs that the launcher starts, as `MODULE:FUNCTION`. This module imports nothing of Flower's."""

SUPERLINK = "meadow.flower.superlink:main"
SERVERAPP = "flwr.superlink.cli:flwr_serverapp"
SOCKET_VARIABLE = "MEADOW_SUPERLINK_SOCKET"  # the path at which the SuperLink listens for nginx
