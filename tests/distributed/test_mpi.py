"""Three real ranks."""

import shutil
import sys
from pathlib import Path

import pytest
from support import output_of

import argred


def test_all_ranks_agree_and_all_raise():
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    # With -m mpi4py, a failed check on one rank ends the others.
    assert output_of("-m", "mpi4py", "tests/distributed/under_mpi.py", prefix=[mpiexec, "-n", "3"]).count("done") == 3


def test_communicator_comes_first():
    with pytest.raises(TypeError, match="intracommunicator"):
        argred.mpi.argmin([1, 2], None)
