"""faro on older kernels and real devices. Choose with `-k`: `-k "5.10 and crypt and uring"`."""

import pytest

from sparklab.kernels.guest.volumes import VOLUMES

STACKED = ["md", "crypt"]


@pytest.mark.parametrize("volume", VOLUMES)
def test_bytes_are_right_cold_and_cached(guest, volume, io):
    read = guest.check("fetch_cold_and_cached", volume=volume, io=io)
    assert min(read["cold"] + read["evicted"]) > 0.5 > max(read["cached"]), read


def test_a_takeover_under_load_loses_nothing(guest, io):
    served = guest.check("take_over_under_load", volume="xfs", io=io, takeovers=3)
    assert len(served) == 3 and all(served)


@pytest.mark.parametrize("volume", STACKED)
def test_warm_fetches_make_no_trip_to_the_disk(guest, volume, io):
    trips = guest.check("count_trips", volume=volume, io=io, rounds=5)
    assert all(trips["cold"]) and not any(trips["warm"]), trips


@pytest.mark.parametrize("volume", STACKED)
def test_cached_blocks_are_served_while_the_device_is_suspended(guest, volume, io):
    fetches = guest.check("fetch_while_suspended", volume=volume, io=io)
    assert fetches["cold_answered"] == 0, "the device did not hold the cold reads back"
    assert fetches["warm_left"] == 0, "cached blocks wait for the device"
