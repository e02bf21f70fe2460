"""A short job that shows whether a cluster's GPUs can be used."""

import platform
from pathlib import Path

import torch

from tracerfield.gravity.engines import CHECK_BOX, CHECK_PARTICLES, make_engine
from tracerfield.settings import jobs
from tracerfield.storage.files import write_json


def try_gpu(job: jobs.GpuTrial, output: Path, threads: int) -> None:
    """Record what the job was given, once the cuda engine has passed its check against the CPU's."""
    make_engine("cuda", CHECK_PARTICLES, CHECK_BOX, threads)
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    write_json(output, node=platform.node(), gpus=gpus, torch=torch.__version__)
