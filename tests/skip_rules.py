"""When a test may skip: for want of a program, and with `--no-skips` only for want of hardware."""

import re
import shutil

import pytest

LACKS_HARDWARE = re.compile(r"(Skipped: )?(there is no \w+ GPU|this processor )")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that skips, unless it lacks hardware")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*programs): skip unless these programs are installed")


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        for program in mark.args:
            if shutil.which(program) is None:
                pytest.skip(f"{program} is not installed")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)


def _fail_if_skipped(report, config):
    is_expected_failure = hasattr(report, "wasxfail")
    if report.skipped and not is_expected_failure and config.getoption("no_skips"):
        _, _, reason = report.longrepr
        if not LACKS_HARDWARE.match(reason):
            report.outcome = "failed"
            report.longrepr = f"{reason}. With --no-skips, only a lack of hardware excuses a test."
    return report
