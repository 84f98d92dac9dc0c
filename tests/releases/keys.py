def key_paths(document, path=""):
    """Every key of a JSON document, as a path. A list's entries share one."""
    if isinstance(document, dict):
        return {
            found for key, value in document.items() for found in {f"{path}.{key}", *key_paths(value, f"{path}.{key}")}
        }
    if isinstance(document, list):
        return {found for entry in document for found in key_paths(entry, f"{path}[]")}
    return set()


def lost_keys(then, now):
    return sorted(key_paths(then) - key_paths(now))
