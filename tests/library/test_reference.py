"""The API reference, which `./dev docs` builds from the docstrings."""

import importlib
import inspect
import re
import sys

import pytest
from support import run

import gradops

MODULES = ["gradops", "gradops.torch", "gradops.jax"]
for needed in ("pdoc", "torch", "jax"):
    pytest.importorskip(needed)


def public_objects():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            found = getattr(module, name)
            yield f"{module.__name__}.{name}", found
            for member, value in vars(found).items() if inspect.isclass(found) else ():
                if inspect.isfunction(value) and (member[0] != "_" or member == "__call__"):
                    yield f"{module.__name__}.{name}.{member}", value


def test_every_public_name_has_a_docstring():
    assert [name for name, found in public_objects() if not found.__doc__] == []


def explanations(found):
    """Its docstring, those of the functions that it refers to, and the shared arguments' table."""
    named = [name for name in gradops.__all__ if re.search(rf"\b{name}\b", found.__doc__)]
    return " ".join(x.__doc__ for x in (found, gradops, *(getattr(gradops, n) for n in named)))


def test_every_argument_is_explained():
    unexplained = [
        f"{name}({argument})"
        for name, found in public_objects()
        if found is not gradops.PreparedConv  # which only ConvPlan.prepare makes
        for argument in inspect.signature(found).parameters.keys() - {"self"}
        if not re.search(f"`{argument}[`=]", explanations(found))
    ]
    assert not unexplained, " ".join(unexplained)


def test_the_reference_builds_and_shows_every_name(tmp_path):
    run(sys.executable, "-m", "pdoc", *MODULES, "--output-directory", tmp_path)
    for name, _ in public_objects():
        module = max((module for module in MODULES if name.startswith(f"{module}.")), key=len)
        page = (tmp_path / f"{module.replace('.', '/')}.html").read_text()
        assert f'id="{name.removeprefix(f"{module}.")}"' in page
