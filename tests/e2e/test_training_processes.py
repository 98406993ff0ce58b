"""The training engine in processes that are killed or distributed."""

import os
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from support import toy_regression
from support.toy_regression import RECIPE, TrainingResult, assert_identical, train_model

from phytoset.training.hardware import get_device

CPU_ENVIRONMENT = os.environ | {"PHYTOSET_DEVICE": "cpu", "OMP_NUM_THREADS": "1"}
CPU_ENVIRONMENT["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


@pytest.mark.skipif(get_device().type != "cpu", reason="only a CPU is deterministic")
def test_killed_run_resumes_to_the_same_weights(tmp_path):
    command = [sys.executable, toy_regression.__file__, tmp_path, "kill"]
    assert subprocess.run(command, env=CPU_ENVIRONMENT).returncode == -signal.SIGKILL
    expected = train_model()
    for remaining_steps in (24, 0):  # the last checkpoint was at step 36
        result = train_model(tmp_path / "training.pt")
        assert_identical(result, expected)
        assert result.executed_steps == remaining_steps


def test_two_ranks_match_one_process_and_resume_together(tmp_path):
    command = [*TORCHRUN, toy_regression.__file__, tmp_path, "distribute"]
    subprocess.run(command, env=CPU_ENVIRONMENT, check=True, timeout=200)
    expected = train_model(is_stochastic=False, recipe=replace(RECIPE, use_mixed_precision=False))
    results = [TrainingResult(*row) for rank in "01" for row in torch.load(tmp_path / f"{rank}.pt")]
    for result in results[1:]:
        assert_identical(result, results[0])
    torch.testing.assert_close(results[0][:2], expected[:2], rtol=1e-3, atol=1e-4)
    assert not (tmp_path / "1").exists()
