"""The job array scripts, on a one-node Slurm that listens only on loopback."""

import contextlib
import getpass
import os
import signal
import socket
import subprocess

import pytest
from conftest import BINARY, ROOT, wait_until
from test_surveys import write_orthomosaic

SLURM_CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/controller.pid
SlurmdPidFile={directory}/node.pid
ProctrackType=proctrack/pgid
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    directory = tmp_path_factory.mktemp("slurm")
    host, ports = socket.gethostname().split(".")[0], [find_free_port(), find_free_port()]
    (directory / "slurm.conf").write_text(
        SLURM_CONFIG.format(directory=directory, user=getpass.getuser(), host=host, ports=ports)
    )
    (directory / "key").write_bytes(os.urandom(64))
    (directory / "key").chmod(0o400)
    environment = os.environ | {"SLURM_CONF": str(directory / "slurm.conf"), "CROWNSCAPE": str(BINARY), "CPUS": "1"}
    environment["PATH"] += ":/usr/sbin"

    def run_command(*command, **options):
        return subprocess.run(command, env=environment, capture_output=True, text=True, **options)

    with contextlib.ExitStack() as daemons:
        munge_options = "--key-file=key --socket=munge.socket --pid-file=munge.pid --seed-file=munge.seed"
        for line in [f"munged --foreground --force {munge_options}", "slurmctld -D", "slurmd -D"]:
            daemon = daemons.enter_context(subprocess.Popen(line.split(), env=environment, cwd=directory))
            daemons.callback(daemon.terminate)
            wait_until((directory / "munge.socket").exists, timeout_s=30)
        wait_until(lambda: "idle" in run_command("sinfo").stdout, timeout_s=60)
        yield run_command


@pytest.mark.parametrize(
    ("command", "first_result", "compared_file"),
    [
        ("reconstruct whole.tif", ".part-0.crownscape-tiles/tiles/0.json", "trees.csv"),
        ("synth savanna --images 24 --size 256", "part-0.partial/labels/*.json", "annotations.json"),
    ],
)
def test_a_job_array_with_a_killed_worker_matches_a_single_run(
    slurm, crownscape, tmp_path, command, first_result, compared_file
):
    write_orthomosaic(tmp_path, 9000, 256)
    submitted = slurm(ROOT / "tools/slurm/submit", "2", "array", *command.split(), cwd=tmp_path)
    assert submitted.returncode == 0, submitted.stderr
    wait_until(lambda: list((tmp_path / "array.parts").glob(first_result)), timeout_s=300, interval_s=0.05)
    workers = slurm("pgrep", "-f", f"^{BINARY} .*array.parts/part-0").stdout.split()
    os.kill(int(workers[0]), signal.SIGKILL)
    wait_until(lambda: not slurm("squeue", "--noheader", check=True).stdout, timeout_s=300)

    assert "killed by signal 9" in (tmp_path / "array.parts/0.log").read_text()
    crownscape(*command.split(), "-o", "single")
    assert (tmp_path / "array" / compared_file).read_bytes() == (tmp_path / "single" / compared_file).read_bytes()
