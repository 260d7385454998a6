"""One guest for each kernel, which its tests share. Each test starts a faro of its own."""

import pytest

from sparklab.kernels.image import KERNELS
from sparklab.kernels.machine import Machine


@pytest.fixture(scope="session", params=KERNELS)
def guest(request, tmp_path_factory):
    with Machine(request.param, tmp_path_factory.mktemp("guest")) as machine:
        assert machine.release.startswith(f"{request.param}.")
        yield machine


@pytest.fixture(params=["uring", "epoll"])
def io(request):
    return request.param
