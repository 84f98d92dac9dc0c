"""What runs on the server and on the devices."""

from meadow import aliases

aliases.install()
