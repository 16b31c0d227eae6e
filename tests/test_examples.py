"""The programs in examples/, and the Python in the README and docs/."""

import re
import runpy
import shlex
import sys

import numpy as np
import pytest
from support import ROOT, error_of, run, run_python

PAGES = [
    path
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in path.read_text()
]


def figures(command, folder, *labels):
    """Runs an example, and returns the number after each label."""
    name, *arguments = command.split()
    printed = run(sys.executable, ROOT / "examples" / name, *arguments, cwd=folder)
    return [float(re.findall(rf"{label}: ([\d.e+-]+)", printed)[0]) for label in labels]


def test_recover_filter(tmp_path):
    assert max(figures("recover_filter.py", tmp_path, "error left", "with SciPy")) < 1e-3
    assert (tmp_path / "recover_filter.png").exists()


def test_train_digits(tmp_path):
    assert figures("train_digits.py", tmp_path, "held-out digits") >= [97]
    assert (tmp_path / "train_digits.png").exists()


def test_segment_shapes(tmp_path):
    """A short run. A guess is right for one point in four."""
    pytest.importorskip("torch")
    assert figures("segment_shapes.py --steps 80", tmp_path, "in new clouds") > [90]
    assert (tmp_path / "segment_shapes.png").exists()


def test_dask_gradient(tmp_path):
    pytest.importorskip("distributed")
    assert figures("dask_gradient.py", tmp_path, "one call") < [5e-6]


@pytest.fixture
def checkpoint():
    pytest.importorskip("torch")
    try:
        return pytest.importorskip("huggingface_hub").hf_hub_download(
            "timm/resnet18.a1_in1k", "model.safetensors"
        )
    except Exception as error:
        pytest.skip(f"cannot download the model: {error}")


def test_classify_gives_pytorch_s_logits(checkpoint, tmp_path):
    torch = pytest.importorskip("torch")
    run(sys.executable, ROOT / "examples/export_resnet.py", cwd=tmp_path)
    flags = shlex.split(run(sys.executable, "-m", "gradops", "--cflags", "--libs"))
    strict = ["-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    run("cc", *strict, ROOT / "examples/classify.c", *flags, "-lm", "-o", tmp_path / "classify")
    files = "resnet18.bin", "classes.txt", "cat.ppm", "logits.bin"
    assert " cat" in run(tmp_path / "classify", *files, cwd=tmp_path)
    with pytest.raises(AssertionError, match="they end too soon"):
        run(tmp_path / "classify", "cat.ppm", *files[1:], cwd=tmp_path)

    example = runpy.run_path(str(ROOT / "examples/finetune_resnet.py"))  # with batch norms
    pixels = np.fromfile(tmp_path / "cat.ppm", np.uint8)[-224 * 224 * 3 :].reshape(1, 224, 224, 3)
    with torch.no_grad():
        exact = example["pretrained"]().double().eval()(example["as_batch"](pixels).double())
    assert error_of(np.fromfile(tmp_path / "logits.bin", np.float32), exact[0].numpy()) < 1e-5


def test_finetune_resnet(checkpoint, tmp_path):
    loss, gradient = figures("finetune_resnet.py", tmp_path, "in the loss", "first gradient")
    assert loss < 1e-2
    assert gradient < 1e-2  # a ReLU that rounding flips changes its whole gradient


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_run(page, tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    if "torch" in code:
        pytest.importorskip("torch")
    run_python(code, cwd=tmp_path)
