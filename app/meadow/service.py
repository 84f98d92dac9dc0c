"""What the server's and a device's main process have in common."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from meadow.errors import MeadowError
from meadow.offline import stay_offline


@contextmanager
def service() -> Iterator[None]:
    """Logs to standard error, stays offline, and treats `docker stop` as Ctrl-C."""
    stay_offline()
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log = logging.getLogger("meadow")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        return
    except (MeadowError, OSError) as caught:
        error = caught if isinstance(caught, MeadowError) else MeadowError.from_os_error(caught)
        log.error("%s. %s", error.message, error.hint)
        sys.exit(error.exit_status)
