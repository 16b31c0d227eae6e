"""gradops.jax, against XLA in float64."""

import json
import os
import sys
from functools import partial

import numpy as np
import pytest
from support import ROOT, pick, run, run_python

jax = pytest.importorskip("jax")
from jax import lax  # noqa: E402
from jax import numpy as jnp  # noqa: E402

import gradops  # noqa: E402
from gradops.jax import disable, enable, report  # noqa: E402

NAME = "conv_general_dilated"


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64():
        yield


def assert_same(work, tolerance=1e-11, ran=True):
    """Does the work with and without gradops, and returns the report."""
    expected = jax.tree.leaves(work())
    with enable():
        found = jax.tree.leaves(jax.block_until_ready(work()))
    for at, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        wide, wanted = (np.asarray(array).astype(complex) for array in (ours, theirs))
        assert np.abs(wide - wanted).max(initial=0) <= tolerance * np.abs(wanted).max(initial=1), at
    assert (bool(report().ran), not report().passed_on) == (ran, ran)
    return report()


def normal(*shape, dtype=float, seed=0):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    return np.asarray(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real, dtype)


def random_case(rng):
    """A convolution with any parameters and a result that is not empty, and its operands."""
    axes, groups = pick(rng, [1, 2, 2, 3]), pick(rng, [1, 1, 2, 3])
    feature_groups, batch_groups = pick(rng, [(groups, 1), (groups, 1), (1, groups)])
    while True:
        size, kernel = rng.integers(1, 12, axes), rng.integers(1, 6, axes)
        stride, spread, dilation = (rng.integers(1, pick(rng, [2, 4]), axes) for _ in range(3))
        padding = rng.integers(-2, 5, (axes, 2))
        if ((size - 1) * spread + padding.sum(1) >= (kernel - 1) * dilation).all():
            break
    samples, inputs, outputs = rng.choice([1, 2, 5], 3)
    shapes = (
        (samples * batch_groups, inputs * feature_groups, *size),
        (outputs * groups, inputs, *kernel),
    )
    specs = [tuple(rng.permutation(axes + 2).tolist()) for _ in range(3)]
    function = partial(
        lax.conv_general_dilated,
        window_strides=stride.tolist(),
        padding=padding.tolist(),
        lhs_dilation=spread.tolist(),
        rhs_dilation=dilation.tolist(),
        dimension_numbers=lax.ConvDimensionNumbers(*specs),
        feature_group_count=feature_groups,
        batch_group_count=batch_groups,
    )
    pairs = zip(shapes, specs, strict=False)
    return function, [
        rng.standard_normal(shape).transpose(np.argsort(spec)) for shape, spec in pairs
    ]


def with_gradients(function, *operands):
    output, backward = jax.vjp(function, *operands)
    return output, backward(jnp.sin(output))


@pytest.mark.parametrize("seed", range(4))
def test_random_geometry_and_both_gradients(seed):
    rng = np.random.default_rng(seed)
    functions, operands = zip(*(random_case(rng) for _ in range(20)), strict=True)

    @jax.jit
    def work(operands):
        return [with_gradients(f, *own) for f, own in zip(functions, operands, strict=True)]

    assert assert_same(partial(work, operands)).ran == {NAME: 60}


X, W = normal(2, 3, 9, 8), normal(4, 3, 3, 2, seed=1)


def conv(x, w, **options):
    return lax.conv(x, w, (2, 1), "SAME", **options)


def loss(w, x):
    return jnp.sin(conv(x, w)).sum()


def test_every_transformation():
    def scanned(w):
        step = jax.checkpoint(lambda total, x: (total + loss(w, x[None]), None))
        return lax.scan(step, 0.0, X)[0]

    assert_same(
        lambda: [
            conv(X, W),
            jax.jit(jax.vmap(jax.grad(loss), (None, 0)))(W, X[:, None]),
            jax.jit(jax.vmap(conv, (None, 0)))(X, np.stack([W, 2 * W])),
            jax.jit(lambda: jax.jvp(conv, (X, W), (X**2, W**2)))(),
            jax.jit(jax.hessian(loss))(W, X),
            jax.jit(jax.grad(scanned))(W),
        ]
    )


@pytest.mark.parametrize(
    ("dtype", "preferred"),
    [
        *((dtype, None) for dtype in ("float16", "bfloat16", "float32", "complex64", "complex128")),
        *((dtype, "float32") for dtype in ("float16", "bfloat16")),
        ("float32", "float64"),
    ],
)
def test_small_integers_are_exact_in_every_dtype(dtype, preferred):
    kind = complex if "complex" in dtype else float
    x, w = (normal(*array.shape, dtype=kind).round().astype(jnp.dtype(dtype)) for array in (X, W))

    @jax.jit
    def work():
        output, backward = jax.vjp(partial(conv, preferred_element_type=preferred), x, w)
        return output, backward(jnp.ones_like(output) * (1 + 2j if kind is complex else 1))

    assert_same(work, tolerance=0)


def test_flax_and_equinox():
    nn, eqx = pytest.importorskip("flax.linen"), pytest.importorskip("equinox")
    layers = (
        nn.Conv(6, (3, 3), 2),
        nn.Conv(6, (3, 3), feature_group_count=6),
        nn.ConvTranspose(2, (4, 4), 2),
    )
    model, x, key = nn.Sequential(layers), X.transpose(0, 2, 3, 1), jax.random.key(0)
    variables = jax.tree.map(lambda array: array.astype(float), model.init(key, x))
    layer = eqx.nn.ConvTranspose2d(3, 6, 3, 2, groups=3, key=key)
    assert_same(
        lambda: [
            jax.jit(jax.grad(lambda own: jnp.sin(model.apply(own, x)).sum()))(variables),
            jax.jit(jax.grad(lambda own: jnp.sin(jax.vmap(own)(X)).sum()))(layer),
        ]
    )


@pytest.mark.parametrize(
    ("channels", "size", "taps"), [(32, 40, 3), (1, 300, 41), (1, 100, 81), (16, 7, 5)]
)
def test_auto_keeps_hand_made_filters_exact(channels, size, taps):
    mask = np.float32(normal(channels, channels, size, size) > 1)
    ones = np.ones((channels, channels, taps, taps), np.float32)
    with enable():
        counts = np.asarray(lax.conv(mask, ones, (1, 1), "VALID"))
    np.testing.assert_array_equal(counts, gradops.conv(mask, ones))
    assert report().ran


def test_auto_counts_exactly_where_a_forward_pass_looks_like_a_weight_gradient():
    mask, ones = np.float32(normal(16, 32, 28, 28) > 0), np.ones((16, 16, 3, 3), np.float32)
    with enable():
        counts = lax.conv_general_dilated(
            mask, ones, (1, 1), "SAME", dimension_numbers=("CNHW", "IOHW", "CNHW")
        )
    exact = gradops.conv(mask.swapaxes(0, 1), ones, padding=1).swapaxes(0, 1)
    np.testing.assert_array_equal(counts, exact)


def test_a_no_data_value_reaches_only_its_own_windows():
    x, w = np.ones((2, 32, 32, 32), np.float32), normal(32, 32, 3, 3, dtype="f")
    x[0, 0, 13, 13] = -1e9
    with enable():
        found = lax.conv(x, w, (1, 1), "SAME")
    np.testing.assert_allclose(found, gradops.conv(np.float64(x), w, padding=1), 0.01)


def test_a_learned_layer_takes_the_algorithm_that_is_asked_for():
    x, w = normal(4, 64, 28, 28, dtype="f"), normal(64, 64, 3, 3, dtype="f")
    for algorithm, own in {"direct": "direct", "auto": "auto", "fastest": "auto"}.items():
        with enable(algorithm):
            found = np.asarray(lax.conv(x, w, (1, 1), "SAME"))
        np.testing.assert_array_equal(found, gradops.conv(x, w, padding=1, algorithm=own))
    with pytest.raises(ValueError, match="algorithm is 'fft', expected one of 'auto'"):
        enable("fft")


def test_what_gradops_cannot_take_goes_to_xla():
    def work():
        return [
            conv(np.int32(X), np.int32(W)),
            conv(X[:0], W),
            conv(np.float32(X[..., :1, :1]), np.float32(W[..., :1, :1])),
            lax.conv(X[..., None, None], W[..., None, None], (1,) * 4, "VALID"),
            jax.export.deserialize(jax.export.export(jax.jit(conv))(X, W).serialize()).call(X, W),
        ]

    found = assert_same(work, ran=False)
    reasons = {"dtype", "empty", "XLA is faster", "spatial axes", "export"}
    assert {why for _, why in found.passed_on} == reasons
    assert "XLA (dtype)" in str(found)


def max_pool(x, window, stride, padding, dilation=None):
    return lax.reduce_window(x, -np.inf, lax.max, window, stride, padding, None, dilation)


def random_pool(rng):
    """It has ties, and its gradient's sums are exact."""
    before, axes, after = pick(rng, [0, 1, 2]), pick(rng, [1, 2, 2, 3]), pick(rng, [0, 1, 1, 2])
    window, stride = ((1,) * before + (*rng.integers(low, 4, axes).tolist(),) for low in (2, 1))
    window, stride = window + (1,) * after, stride + (1,) * after
    shape = [pick(rng, [5, 9] if taps > 1 else [1, 3, 8]) for taps in window]
    shape[before] += 5000 * shape[before] // int(np.prod(shape))
    padding = pick(rng, ["VALID", "SAME", [(*rng.integers(0, 3, 2).tolist(),) for _ in window]])
    x = rng.integers(-2, 3, shape).astype(jnp.dtype(pick(rng, ["f2", "bfloat16", "f4", "f8"])))
    x[rng.random(shape) < pick(rng, [0, 0.8])] = -np.inf
    return partial(max_pool, window=window, stride=stride, padding=padding), x


def pooled_with_gradient(function, x):
    output, backward = jax.vjp(function, x)
    gradient = (jnp.arange(output.size) % 5).reshape(output.shape).astype(output.dtype)
    return output, *backward(gradient)


def assert_equal_arrays(work):
    expected = jax.tree.leaves(work())
    with enable():
        found = jax.tree.leaves(jax.block_until_ready(work()))
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(np.float64(ours), np.float64(theirs))
    return report()


def test_random_max_pools_have_xla_s_choice_among_ties():
    rng = np.random.default_rng(0)
    functions, inputs = zip(*(random_pool(rng) for _ in range(8)), strict=True)
    work = jax.jit(lambda inputs: list(map(pooled_with_gradient, functions, inputs)))
    found = assert_equal_arrays(partial(work, inputs))
    assert found.ran == {"reduce_window_max": 8, "select_and_scatter_add": 8}


def test_max_pools_with_nans_dilation_and_a_mapped_axis():
    x = normal(6, 30, 30, 4, dtype="f")
    pool = partial(max_pool, window=(1, 3, 3, 1), stride=(1, 2, 2, 1), padding="SAME")
    both = jax.jit(partial(pooled_with_gradient, pool))
    found = assert_equal_arrays(
        lambda: [
            both(np.where(x > 2, np.nan, x)),
            pool(x, dilation=(1, 2, 3, 1)),
            jax.vmap(both, 2)(np.stack([x, -x], 2)),
        ]
    )
    assert not found.passed_on


def test_other_windows_go_to_xla():
    x = normal(9, 9, 9, 9)
    minimum = partial(lax.reduce_window, x, np.inf, lax.min, (2, 1, 1, 1), (1,) * 4, "VALID")
    found = assert_equal_arrays(
        lambda: [
            max_pool(x, (2,) * 4, (2,) * 4, "VALID"),
            max_pool(x[0, 0], (2, 2), (2, 2), "VALID"),
            lax.reduce_window(x, -np.inf, lax.max, *[(2, 1, 1, 1)] * 2, "VALID", (2, 1, 1, 1)),
            jax.grad(lambda x: lax.reduce_window(x, *minimum.args[1:]).sum())(x),
        ]
    )
    assert {why for _, why in found.passed_on} == {"spatial axes", "XLA is faster", "form"}
    assert not found.ran


def test_the_program_s_rules_for_dtypes_do_not_bind_the_lowering():
    x, w = X.round(), W.round()
    with enable(), jax.enable_x64(False):
        with jax.numpy_dtype_promotion("strict"):
            halves = (array.astype(jnp.bfloat16) for array in (x, w))
            single = conv(*halves, preferred_element_type=jnp.float32)
        with jax.enable_x64():
            traced = jax.jit(conv).trace(x, w)
        program = traced.lower().compile()
        with jax.enable_x64():
            double = program(x, w)
    assert (single.dtype, double.dtype) == (np.float32, np.float64)
    np.testing.assert_array_equal(single, double)
    assert report().ran == {NAME: 2}


def test_a_program_is_cached_and_serialized_for_another_process(tmp_path):
    code = f"""if True:
        import os, pickle, jax, numpy as np, gradops.jax
        from jax.experimental import serialize_executable
        jax.config.update("jax_compilation_cache_dir", {str(tmp_path / "cache")!r})
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        jax.monitoring.register_event_listener(lambda name: name.endswith("hits") and print("hit"))
        x, w = np.ones((4, 8, 200), "f"), np.ones((8, 8, 3), "f")
        pool = lambda x: jax.lax.reduce_window(x, -np.inf, jax.lax.max, *[(1, 1, 2)] * 2, "VALID")
        step = jax.jit(jax.grad(lambda w, x: pool(jax.lax.conv(x, w, (1,), "VALID")).sum()))
        if os.path.exists(path := {str(tmp_path / "program")!r}):
            program = serialize_executable.deserialize_and_load(*pickle.load(open(path, "rb")))
            print(np.asarray(program(w, x)).max())
        gradops.jax.enable()
        program = step.lower(w, x).compile()
        pickle.dump(serialize_executable.serialize(program), open(path + "!", "wb"))
        os.replace(path + "!", path)
        print(np.asarray(program(w, x)).max(), gradops.jax.report().ran.total())
    """
    assert run_python(code) == "396.0 4\n"
    assert run_python(code) == "396.0\nhit\n396.0 4\n"


def test_a_step_needs_no_python_and_leaves_no_mode_on_the_threads():
    code = """if True:
        import sys, jax, numpy as np, gradops.jax
        x, w = np.ones((1, 4, 200, 200), "f"), np.ones((4, 4, 3, 3), "f")
        with gradops.jax.enable():
            jax.config.update("jax_cpu_enable_async_dispatch", False)  # on this thread's team
            step = jax.jit(lambda x, w: jax.lax.conv(x, w, (1, 1), "SAME"))
            assert "callback" not in step.lower(x, w).as_text()
            step(x, w).block_until_ready()
        assert gradops.conv(x * 1e-20, w * 1e-20, num_threads=2).all()
    """
    run_python(code, env={"OMP_NUM_THREADS": "2"})


def test_xla_does_not_take_a_large_call_for_one_to_wait_for():
    """It runs a program of under a thousand operations before the dispatch returns."""
    x = np.ones((4, 3, 64, 64))
    with enable():
        assert jax.jit(conv).lower(x, W).compile().cost_analysis()["flops"] > 1000


def test_the_structs_are_those_of_jaxlib_s_header(tmp_path):
    fields = {
        "XlaVersion Api_Version": "major major_version, minor minor_version",
        "XlaMetadata Metadata": "version api_version, traits traits",
        "XlaExtension Metadata_Extension": "kind extension_base.type, metadata metadata",
        "XlaError Error_Create_Args": "message message, code errc",
        "XlaApi Api": "create_error XLA_FFI_Error_Create",
        "XlaBuffer Buffer": "data data, shape dims",
        "XlaBuffers Args": "count size, buffers args",
        "XlaBuffers Rets": "count size, buffers rets",
        "XlaString ByteSpan": "chars ptr, length len",
        "XlaAttributes Attrs": "count size, kinds types, values attrs",
        "XlaFrame CallFrame": "extension extension_start, api api, operands args, attributes attrs",
    }
    checks = [
        "offsetof({0}, {2}) == offsetof(XLA_FFI_{1}, {3})".format(*structs.split(), *pair.split())
        for structs, pairs in fields.items()
        for pair in pairs.split(",")
    ]
    checks += [
        "XLA_MAJOR == XLA_FFI_API_MAJOR && XLA_MINOR <= XLA_FFI_API_MINOR",
        "+XLA_METADATA == +XLA_FFI_Extension_Metadata && +XLA_STRING == +XLA_FFI_AttrType_STRING",
        "+XLA_INVALID_ARGUMENT == +XLA_FFI_Error_Code_INVALID_ARGUMENT",
    ]
    lines = ['#include "xla/ffi/api/c_api.h"', '#include "glue/xla.h"']
    lines += [f'_Static_assert({check}, "");' for check in checks]
    (tmp_path / "both.c").write_text("\n".join(lines))
    folders = f"-I{jax.ffi.include_dir()}", f"-I{ROOT / 'include'}"
    run("cc", "-fsyntax-only", *folders, tmp_path / "both.c")


def test_an_order_of_another_version_is_an_error():
    with pytest.raises(Exception, match="another version of gradops has compiled this program"):
        jax.ffi.ffi_call("gradops", jax.ShapeDtypeStruct([1], np.uint8))(order=b"?").item()


def test_the_runner(tmp_path):
    (tmp_path / "job.py").write_text(
        "import jax.numpy as jnp, jax\n"
        "print(jax.lax.conv(jnp.ones((2, 8, 999)), jnp.ones((8, 8, 3)), (1,), 'VALID').max())"
    )
    command = sys.executable, "-m", "gradops.jax", "--algorithm=direct", "--report", "report.json"
    assert run(*command, "job.py", cwd=tmp_path).startswith("24.0\n")
    found = json.loads((tmp_path / "report.json").read_text())
    assert (found["ran"], found["speed_up"]) == ({NAME: 1}, None)
    assert 0 < found["gradops_seconds"] < found["seconds"]


def test_compiled_functions_follow_the_switch():
    def calls():
        before = report().ran[NAME]
        function(X, W).block_until_ready()
        return report().ran[NAME] - before

    function = jax.jit(conv)
    assert calls() == 0
    with enable():
        assert (calls(), calls()) == (1, 1)
        disable()
        assert calls() == 0
        with enable():
            assert calls() == 1
    assert calls() == 0


def test_several_devices():
    code = """if True:
        import sys, jax, numpy as np, gradops.jax
        from jax.sharding import NamedSharding, PartitionSpec as P
        jax.config.update("jax_num_cpu_devices", 2)
        x, w = np.arange(1200, dtype="f").reshape(4, 3, 100), np.ones((2, 3, 3), "f")
        conv = lambda x: jax.lax.conv(x, w, (1,), "VALID")
        mesh, spec = jax.sharding.Mesh(jax.devices(), "batch"), P("batch")
        works = [
            lambda: jax.jit(conv)(x),
            lambda: jax.jit(conv)(jax.device_put(x, jax.devices()[1])),
            lambda: jax.jit(conv)(jax.device_put(x, NamedSharding(mesh, spec))),
            lambda: jax.jit(jax.shard_map(conv, mesh=mesh, in_specs=spec, out_specs=spec))(x),
            lambda: jax.pmap(conv)(x.reshape(2, 2, 3, 100)).reshape(4, 2, 98),
        ]
        jax.jit(conv)(x)
        for work in 2 * works:
            with gradops.jax.enable():
                assert (np.asarray(work()) == gradops.conv(x, w)).all()
            found = gradops.jax.report()
            print(*[why for _, why in found.passed_on] or found.ran.values())
        assert "torch" not in sys.modules
    """
    assert run_python(code).splitlines() == 2 * ["1", "1", *["several devices"] * 3]


@pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="it counts Linux's threads")
def test_the_threads_that_stop_the_spinning_end_with_enable():
    code = """if True:
        import os, time, gradops.jax
        def settles(holds):
            for _ in range(500):
                if holds(len(os.listdir("/proc/self/task"))):
                    return True
                time.sleep(0.01)
        before = len(os.listdir("/proc/self/task"))
        with gradops.jax.enable():
            assert settles(lambda count: count > before)
        assert settles(lambda count: count == before)
    """
    run_python(code)


def test_jax_s_private_names_stand_in_one_file():
    for path in (ROOT / "gradops/jax").glob("*.py"):
        words = "jax._src", "experimental", "interpreters", "context."
        assert any(word in path.read_text() for word in words) == (path.name == "_internals.py")
