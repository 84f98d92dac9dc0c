import subprocess
import sys

STUCK = """
import os
from meadow.process.main_process import limit_stopping, main_process

with main_process():
    limit_stopping(0.1)
    os.system("echo stuck; read line")  # like getaddrinfo, it carries on through a signal
"""


def test_a_process_that_is_stuck_in_the_c_library_still_stops():
    with subprocess.Popen([sys.executable, "-c", STUCK], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"stuck\n"
        process.terminate()
        assert process.wait(60) == 0
