"""What every test shares."""

import itertools

import pytest

_numbers = itertools.count()


@pytest.fixture(autouse=True)
def tuning_cache(tmp_path_factory, monkeypatch):
    """The file of tuning's winners, which is new for each test and never the user's."""
    folder = tmp_path_factory.getbasetemp() / f"cache-{next(_numbers)}"
    monkeypatch.setenv("SEAMWELD_CACHE", str(folder))
    return folder / "tuning"
