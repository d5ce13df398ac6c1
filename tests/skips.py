"""The --no-skips option, under which only a skip for missing hardware stays a skip.

Any other skip fails, so a missing tool or missing data cannot go unnoticed.
"""

import pytest


def skip_for_hardware(reason):
    """Skips a test for what no installation provides, such as a GPU. --no-skips allows it."""
    __tracebackhide__ = True
    skip = pytest.skip.Exception(reason)
    skip.is_for_hardware = True
    raise skip


def add_option(parser):
    parser.addoption(
        "--no-skips", action="store_true", help="fail any test that skips, except for hardware"
    )


def configure(config):
    if config.getoption("--no-skips"):
        config.pluginmanager.register(_FailSkips())


def _fail(report):
    reason = report.wasxfail if hasattr(report, "wasxfail") else report.longrepr[2]
    vars(report).pop("wasxfail", None)
    report.outcome, report.longrepr = "failed", f"--no-skips forbids this skip: {reason}"


class _FailSkips:
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call):
        report = yield
        if report.skipped and not getattr(call.excinfo.value, "is_for_hardware", False):
            _fail(report)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self):
        """A whole module may skip as it is imported."""
        report = yield
        if report.skipped:
            _fail(report)
        return report
