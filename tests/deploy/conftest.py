"""Fixtures that several test files share."""

import sys

import pytest
from common import REPOSITORY, output

from sparklab import faro_binary


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    tool = REPOSITORY / "tools/package.py"
    # Nothing of the builder's umask may reach a package.
    output(sys.executable, tool, "--binary", faro_binary(), "--out", folder, umask=0o077)
    return folder
