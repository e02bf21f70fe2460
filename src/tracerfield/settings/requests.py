"""What a rule's jobs ask of a cluster, as Snakemake resources."""

from collections.abc import Callable
from math import ceil
from typing import Any

from tracerfield.settings.cost_model import Cost
from tracerfield.settings.costs import cost, uses_gpu
from tracerfield.settings.sections import Cluster
from tracerfield.settings.study import Study
from tracerfield.suites.camels_archive import is_url

MEMORY_MARGIN, TIME_MARGIN = 1.5, 3
# For a slow file system, and for compiling kernels on a node that has not run them.
SPARE_MINUTES = 15


def resources(study: Study, rule: str) -> dict[str, Any]:
    """Memory and time follow the job's size, and grow with each attempt. Only a cluster is asked for them."""
    cluster = study.settings.cluster
    # Hundreds of jobs at once would swamp a mirror, and the disk.
    downloads = {"downloads": 1} if rule == "targets" and is_url(study.settings.camels or "") else {}
    if cluster is None:
        return downloads

    def by_job(request: Callable[[Cost, int], int]) -> Callable[..., int]:
        def ask(wildcards: Any, threads: int, attempt: int) -> int:
            named = dict(wildcards.items())
            folder, stem = named.get("key") or named.get("scenario", ""), named.get("block") or named.get("run", "")
            return request(cost(study, rule, folder, stem + named.get("contents", "")), threads) * attempt

        return ask

    minutes = by_job(lambda job, threads: ceil(TIME_MARGIN * job.seconds(threads) / 60) + SPARE_MINUTES)
    longest = max(1, int(60 * cluster.max_hours))
    asked = {
        "mem_mb": by_job(lambda job, _: 1000 * ceil(MEMORY_MARGIN * job.memory / 1e9)),
        "runtime": lambda wildcards, threads, attempt: min(minutes(wildcards, threads, attempt), longest),
        "slurm_account": cluster.account,
        "slurm_partition": cluster.partition,
    }
    if cluster.has_gpus and uses_gpu(study, rule):
        asked |= _gpu(cluster)
    return {name: value for name, value in asked.items() if value} | downloads


def _gpu(cluster: Cluster) -> dict[str, Any]:
    """The executor would send both --gres and --gpus if it were given both."""
    if cluster.gpu_request == "gres":
        request: dict[str, Any] = {"gres": ":".join(filter(None, ["gpu", cluster.gpu_model, "1"]))}
    else:
        request = {"gpu": 1, "gpu_model": cluster.gpu_model}
    return request | {
        "slurm_partition": cluster.gpu_partition or cluster.partition,
        "constraint": cluster.gpu_constraint,
    }
