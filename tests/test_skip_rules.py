import os
import subprocess
import sys
from pathlib import Path

TESTS = """
import pytest

@pytest.mark.needs("a-program-that-nobody-has")
def test_program(): ...

@pytest.mark.skip(reason="there is no CUDA GPU")
def test_gpu(): ...

def test_instructions():
    pytest.skip("this processor has no AVX-512")
"""


def test_only_a_lack_of_hardware_excuses_a_test(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('a_module_that_nobody_has')")
    command = [sys.executable, "-m", "pytest", "-p", "skip_rules", "--no-skips", "--continue-on-collection-errors"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    printed = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    assert "2 skipped, 2 errors" in printed
    assert "a-program-that-nobody-has is not installed" in printed
    assert "a_module_that_nobody_has" in printed
