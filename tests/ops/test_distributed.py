"""DTensor and DDP, on two real ranks."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import ROOT, run_python


def test_sharded_and_data_parallel_layers(tmp_path):
    code = Path(__file__).with_name("distributed_checks.py").read_text()

    def run(rank):
        return run_python(
            code, rank, 2, tmp_path / "rendezvous", PYTHONPATH=ROOT / "tests", GLOO_SOCKET_IFNAME="lo"
        ).stdout

    with ThreadPoolExecutor(2) as pool:
        assert all("all checks passed" in printed for printed in pool.map(run, range(2)))
