"""Tells the devices over SSH which schedule is in force, since a server could go on with one that has ended."""

import time

from fleet.hosts.host import Host
from fleet.hosts.names import STATE, Names
from fleet.hosts.pool import HostPool
from meadow.errors import MeadowError
from meadow.signing.history import NOTICE, ScheduleNotice
from meadow.signing.job import Job
from meadow.text import list_names


def announce_schedule(pool: HostPool, job: Job | None) -> list[str]:
    """Announce this job, or with None that there is no schedule. Return a warning if a device was not reached."""
    notice = ScheduleNotice(job=job and job.digest, signed_at=job.signed_at if job else time.time_ns() // 1000)
    files = {"records": None, f"records/{NOTICE}": notice.model_dump_json().encode()}

    def tell(host: Host) -> None:
        host.docker.write_files(Names(pool.fleet.slug, host.name).current, STATE, files)

    told = pool.each(pool.fleet.devices, tell)
    if not (missed := [name for name, result in told.items() if isinstance(result, MeadowError)]):
        return []
    problem = f"{list_names(missed)} could not be told, and would still accept an earlier schedule's job."
    return [f"{problem} Repeat this command later."]
