"""The environment variables that place and limit the cache of features."""

FOLDER_VARIABLE, LIMIT_VARIABLE = "MEADOW_FEATURE_CACHE", "MEADOW_FEATURE_CACHE_MB"
DEFAULT_LIMIT = 4096  # megabytes
RAISE_LIMIT = f"Raise the device's feature_cache_mb in fleet.yaml (on one machine, {LIMIT_VARIABLE})"
