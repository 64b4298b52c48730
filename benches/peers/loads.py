"""Writes the loads that both sides of a race read: Hadoop's config, and `load.txt`.

The lines of `load.txt` are below. Memory is in MiB, and each app has a master of 2 GiB and 1 vcore.

    node MEMORY VCORES
    app QUEUE
    ask TICK APP COUNT MEMORY VCORES RUN

In each tick, containers end, that tick's asks arrive, and the scheduler grants what it can. A
container ends after RUN ticks. Of those with a RUN of 0, a thousand end at random in each tick.
"""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

GIB = 1024
PARENTS = 10
MIXED_NODES = [(96 * GIB, 32)] * 4 + [(256 * GIB, 64)]
MIXED_SIZES = [(GIB, 1), (2 * GIB, 1), (4 * GIB, 2), (8 * GIB, 2), (16 * GIB, 4), (32 * GIB, 8)]
# A trace is cut into slices, which run side by side. Each goes on into the next, this many times.
SLICES_RUN = 16
TICKS_PER_SLICE = 50
# The part of the processors that a trace's jobs ask for, once its arrivals are sped up.
TRACE_LOAD = 0.95


def write(folder: Path, queues: str, lines: list[str]) -> None:
    site = {
        "yarn.scheduler.maximum-allocation-mb": 1024 * GIB,
        "yarn.scheduler.maximum-allocation-vcores": 1024,
        # A full node sends no heartbeat, and must not count as lost for that.
        "yarn.scheduler.skip.node.multiplier": 7200,
    }
    keys = (f"<property><name>{key}</name><value>{site[key]}</value></property>" for key in site)
    (folder / "yarn-site.xml").write_text(f"<configuration>{''.join(keys)}</configuration>")
    (folder / "fair-scheduler.xml").write_text(
        "<allocations><queueMaxAMShareDefault>-1</queueMaxAMShareDefault>"
        f"<defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>{queues}</allocations>"
    )
    (folder / "load.txt").write_text("\n".join(lines) + "\n")


def mixed(folder: Path, nodes: int, queues: int, apps: int) -> None:
    """Every app always wants more, of one size. Every leaf has apps of all sizes."""
    sizes = [MIXED_NODES[at % len(MIXED_NODES)] for at in range(nodes)]
    # One leaf in four may hold half of an even share, which is less than it would get.
    memory, vcores = (sum(figures) // (2 * queues) for figures in zip(*sizes, strict=True))
    xml = ""
    for parent in range(min(PARENTS, queues)):
        xml += f"<queue name='p{parent}'><weight>{2 + parent % 2}</weight>"
        for turn, leaf in enumerate(range(parent, queues, PARENTS), parent):
            most = f"<maxResources>{memory} mb, {vcores} vcores</maxResources>"
            xml += f"<queue name='q{leaf}'><weight>{1 + turn % 3}</weight>"
            xml += f"{most if turn % 4 == 0 else ''}</queue>"
        xml += "</queue>"
    lines = [f"node {memory} {vcores}" for memory, vcores in sizes]
    lines += [f"app root.p{app % queues % PARENTS}.q{app % queues}" for app in range(apps)]
    for app in range(apps):
        memory, vcores = MIXED_SIZES[(app // queues + app % queues) % len(MIXED_SIZES)]
        lines.append(f"ask 0 {app} {2_000_000_000 // apps} {memory} {vcores} 0")
    write(folder, xml, lines)


class Job(NamedTuple):
    submit: int
    run: int
    owner: tuple[str, str]
    # How many containers it has of each size.
    containers: Counter[tuple[int, int]]


def read_jobs(log: Path, most_memory: int) -> list[Job]:
    """A job has a container for each machine that it ran on, with its part of the job's memory."""
    jobs = []
    for fields in map(str.split, log.read_text().splitlines()):
        machines = Counter(fields[18].strip("{}").split(","))
        gib_each = int(fields[9]) / 2**30 / machines.total()
        sizes = Counter(
            (min(max(round(gib_each * cpus), 1) * GIB, most_memory), cpus)
            for cpus in machines.values()
        )
        jobs.append(Job(int(fields[1]), max(int(fields[3]), 0), (fields[19], fields[11]), sizes))
    return jobs


def trace(folder: Path, nodes: int, log: Path) -> None:
    """`log` is in the extended SWF of the Alea simulator, beside its file of machines.

    The recorded cluster is copied until it has `nodes` nodes, and the jobs come faster to match.
    An app stands for one user in one queue.
    """
    recorded = []
    for fields in map(str.split, Path(f"{log}.machines").read_text().splitlines()):
        recorded += [(int(fields[5]) // 2**20 * GIB, int(fields[3]))] * int(fields[2])
    sizes = [recorded[at % len(recorded)] for at in range(nodes)]
    jobs = read_jobs(log, max(sizes)[0])
    first = min(job.submit for job in jobs)
    work = sum(job.run * cpus * n for job in jobs for (_, cpus), n in job.containers.items())
    length = work / (TRACE_LOAD * sum(cpus for _, cpus in sizes))
    seconds_per_tick = length / TICKS_PER_SLICE
    apps = {owner: at for at, owner in enumerate(sorted({job.owner for job in jobs}))}
    asks: list[list[str]] = [[] for _ in range(TICKS_PER_SLICE)]
    for job in jobs:
        run = max(round(job.run / seconds_per_tick), 1)
        asks[int((job.submit - first) % length / seconds_per_tick)] += [
            f"{apps[job.owner]} {count} {memory} {cpus} {run}"
            for (memory, cpus), count in job.containers.items()
        ]
    lines = [f"node {memory} {cpus}" for memory, cpus in sizes]
    lines += [f"app root.{queue}" for queue, _ in apps]
    lines += [f"ask {tick} {ask}" for tick, due in enumerate(asks * SLICES_RUN) for ask in due]
    queues = sorted({queue for queue, _ in apps})
    write(folder, "".join(f"<queue name='{queue}'/>" for queue in queues), lines)
