"""An option that shortens the reruns on other instruction sets."""

import random


def pytest_addoption(parser):
    parser.addoption(
        "--half-the-seeds",
        action="store_true",
        help="run half of each property test's seeds, and all other tests",
    )


def is_kept(item):
    """Tests choose a kind of case by the seed's remainder, so the half is drawn by the name."""
    return "seed" not in item.fixturenames or random.Random(item.name).random() < 0.5


def pytest_collection_modifyitems(config, items):
    if config.getoption("--half-the-seeds"):
        items[:] = filter(is_kept, items)
