"""A pytest plugin that lists each pinned fingerprint that held, in the file $COMPAT_PIN_LOG."""

import json
import os
from pathlib import Path


def pytest_sessionstart():
    from tests.e2e import helpers

    assert_pinned = helpers.assert_pinned

    def assert_and_log(renderer, name, fingerprint):
        assert_pinned(renderer, name, fingerprint)
        with Path(os.environ["COMPAT_PIN_LOG"]).open("a") as log:
            print(json.dumps([name, fingerprint]), file=log)

    helpers.assert_pinned = assert_and_log
