"""An option that shortens the reruns on other instruction sets, and workspaces without slack."""

import random
from collections import Counter

import pytest

from gradops._base.execute import kept_workspace


@pytest.fixture(autouse=True, scope="session")
def _exact_workspaces():
    """A workspace that a framework's earlier calls have grown would hide a size that is wrong."""
    of = type(kept_workspace).of
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(kept_workspace), "of", lambda *a: of(*a)[: a[1]] if a[1] else None)
        yield


def pytest_addoption(parser):
    parser.addoption(
        "--fewer-seeds",
        action="store_true",
        help="run a third of the cases of each test that has many",
    )


def pytest_collection_modifyitems(config, items):
    """Tests choose a kind of case by the seed's remainder, so the third is drawn by the name."""
    if config.getoption("--fewer-seeds"):
        cases = Counter(item.function for item in items)
        items[:] = [
            item
            for item in items
            if cases[item.function] < 12 or random.Random(item.name).random() < 1 / 3
        ]
