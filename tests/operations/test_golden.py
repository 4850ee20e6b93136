"""The source that top-k, a scan, the segments and nearest run."""

import pytest
from golden_arrays import CALLS, DEVICES
from support import ROOT, assert_golden, output_of

GOLDEN = ROOT / "tests" / "golden" / "arrays"


@pytest.mark.either_schedule
@pytest.mark.parametrize("kind", DEVICES)
@pytest.mark.parametrize("operation", CALLS)
def test_golden_file_is_what_runs_and_gives_the_right_result(request, tmp_path, operation, kind):
    folder, name = GOLDEN if request.config.getoption("--update-golden") else tmp_path, f"{operation}.{kind}.cl"
    # loopy iterates over sets.
    output_of("tests/golden_arrays.py", operation, kind, folder, PYTHONHASHSEED="0", LOOPY_NO_CACHE="1")
    assert "__kernel" in (folder / name).read_text()
    assert_golden(folder / name, GOLDEN / name)
