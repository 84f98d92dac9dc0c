"""`python -m meadow.selftest OP JSON`, as `fleet selftest` calls it."""

from meadow.process.exec_rpc import answer
from meadow.selftest.device import check_device
from meadow.selftest.reference import make_reference

if __name__ == "__main__":
    answer({"reference": make_reference, "device": check_device}.__getitem__)
