"""An option that shortens the reruns on other instruction sets, and workspaces without slack."""

import random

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
        help="run a third of each property test's seeds, and all other tests",
    )


def is_kept(item):
    """Tests choose a kind of case by the seed's remainder, so the third is drawn by the name."""
    return "seed" not in item.fixturenames or random.Random(item.name).random() < 1 / 3


def pytest_collection_modifyitems(config, items):
    if config.getoption("--fewer-seeds"):
        items[:] = filter(is_kept, items)
