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


def test_register_photos(tmp_path):
    before, after = figures("register_photos.py", tmp_path, "before", "after")
    assert after < before / 4
    assert (tmp_path / "registered.png").exists()


def test_segment_shapes(tmp_path):
    """A short run. A guess is right for one point in four."""
    pytest.importorskip("torch")
    assert figures("segment_shapes.py --steps 80", tmp_path, "in new clouds") > [90]
    assert (tmp_path / "segment_shapes.png").exists()


def test_train_graph(tmp_path):
    pytest.importorskip("torch_geometric")
    accuracy, differing = figures("train_graph.py", tmp_path, "other nodes", "with gradops")
    assert accuracy > 90
    assert differing == 0


def test_dask_gradient(tmp_path):
    pytest.importorskip("distributed")
    assert figures("dask_gradient.py", tmp_path, "one call") < [5e-6]


def download(model):
    pytest.importorskip("torch")
    try:
        return pytest.importorskip("huggingface_hub").hf_hub_download(model, "model.safetensors")
    except Exception as error:
        pytest.skip(f"cannot download the model: {error}")


@pytest.fixture
def checkpoint():
    return download("timm/resnet18.a1_in1k")


def test_the_runner_trains_resnet_50_with_pytorch_s_losses(tmp_path):
    """Its weights lie misaligned in their file."""
    pytest.importorskip("transformers")
    download("microsoft/resnet-50")
    job = ROOT / "examples/train_resnet50.py", "--steps", "2", "--batch", "4"
    plain = run(sys.executable, *job, cwd=tmp_path)
    script = 'exec "$@" 2>&1'  # the report goes to stderr
    ours = run("sh", "-c", script, "sh", sys.executable, "-m", "gradops.torch", *job, cwd=tmp_path)
    assert re.search(r"^convolution_backward +gradops +106$", ours, re.MULTILINE)
    losses = [np.float64(re.findall(r"loss: ([\d.]+)", printed)) for printed in (ours, plain)]
    assert (abs(losses[0] - losses[1]) < [1e-4, 1e-2]).all()  # rounding flips a few ReLUs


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
    job = "finetune_resnet.py --steps 2"
    loss, gradient = figures(job, tmp_path, "in the loss", "first gradient")
    assert loss < 1e-2
    assert gradient < 1e-2  # a ReLU that rounding flips changes its whole gradient


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_run(page, tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    if "torch" in code:
        pytest.importorskip("torch")
    run_python(code, cwd=tmp_path)
