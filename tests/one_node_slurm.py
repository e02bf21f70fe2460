"""A private SLURM of one node on loopback, with an A100 that is only a name. It touches no system file."""

import getpass
import os
import platform
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

from tracerfield.new_study import create

SNAKEMAKE = [Path(sys.executable).with_name("snakemake"), "--profile", "slurm"]
SEARCH = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
CLIENTS = ("sacct", "sacctmgr", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun", "sshare")
INSTALLED = all(shutil.which(name, path=SEARCH) for name in ("munged", "slurmctld", "slurmd", *CLIENTS))

CONFIGURATION = """ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.socket
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
MinJobAge=86400
KillWait=2
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=256000 Gres=gpu:a100:2
PartitionName=cpu Nodes=ALL Default=YES
PartitionName=gpu Nodes=ALL
"""


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return result


@contextmanager
def running_slurm():
    """Yields the environment in which SLURM's commands reach it."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        values = {"host": platform.node().split(".")[0], "user": getpass.getuser(), "folder": folder}
        (folder / "slurm.conf").write_text(CONFIGURATION.format(ports=[_free_port(), _free_port()], **values))
        (folder / "gres.conf").write_text("Name=gpu Type=a100 File=/dev/null,/dev/zero\n")
        (folder / "munge.key").write_bytes(os.urandom(128))
        for name in ("bin", "state", "spool"):
            (folder / name).mkdir()
        # Snakemake drops the SLURM_ variables inside a job, so each command names the configuration itself.
        for name in CLIENTS:
            script = f'#!/bin/sh\nSLURM_CONF={folder}/slurm.conf exec {shutil.which(name, path=SEARCH)} "$@"\n'
            (folder / "bin" / name).write_text(script)
            (folder / "bin" / name).chmod(0o700)
        environment = os.environ | {"PATH": f"{folder}/bin{os.pathsep}{SEARCH}"}

        def start(*command):
            log = stack.enter_context((folder / f"{command[0]}.out").open("w"))
            settings = environment | {"SLURM_CONF": f"{folder}/slurm.conf"}
            daemon = stack.enter_context(subprocess.Popen(command, env=settings, stdout=log, stderr=log))
            stack.callback(daemon.terminate)

        def ask(*command):
            return subprocess.run(command, env=environment, capture_output=True, text=True).stdout

        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        start("munged", "--foreground", "--force", *(f"--{key}={folder}/munge.{end}" for key, end in files.items()))
        wait_for((folder / "munge.socket").exists, "munged")
        start("slurmctld", "-D")
        start("slurmd", "-D")
        try:
            wait_for(lambda: "idle" in ask("sinfo", "--noheader"), "an idle node", 30)
        except AssertionError as error:
            raise AssertionError([path.read_text() for path in folder.glob("*.out")]) from error
        stack.callback(ask, "scancel", "--me")
        yield environment


def submitted(environment):
    """What SLURM recorded of each job."""
    lines = subprocess.check_output(["scontrol", "--oneliner", "show", "job"], env=environment, text=True).splitlines()
    jobs = [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines if "Comment=" in line]
    return [job | {"rule": re.match(r"rule_(.*?)(_wildcards|$)", job["Comment"])[1]} for job in jobs]


def study_folder(folder, settings, **site):
    """As `tracerfield init` makes it, with a profile that looks at its jobs every second."""
    create(folder)
    (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    shipped, profile = (yaml.safe_load((folder / "slurm" / name).read_text()) for name in ("site.yaml", "config.yaml"))
    (folder / "slurm/site.yaml").write_text(yaml.safe_dump({"cluster": shipped["cluster"] | site}))
    eager = {"slurm-init-seconds-before-status-checks": 1, "seconds-between-status-checks": 1}
    (folder / "slurm/config.yaml").write_text(yaml.safe_dump(profile | eager))
    return folder


def run_cancelling_a_job(folder, environment):
    """Run `snakemake --profile slurm` to its end, and cancel its first painting job."""
    with (folder / "output").open("w") as output:
        run = subprocess.Popen(SNAKEMAKE, cwd=folder, env=environment, stdout=output, stderr=output)

    def painting():
        assert run.poll() is None, (folder / "output").read_text()
        return [job for job in submitted(environment) if (job["rule"], job["JobState"]) == ("paint", "RUNNING")]

    try:
        subprocess.run(["scancel", wait_for(painting, "painting", 900)[0]["JobId"]], env=environment, check=True)
        assert run.wait(900) == 0, (folder / "output").read_text()
    finally:
        run.kill()
