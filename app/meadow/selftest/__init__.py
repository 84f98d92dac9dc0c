"""What `fleet selftest` runs in the containers."""
