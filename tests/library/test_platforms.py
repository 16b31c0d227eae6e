"""Other compilers, systems and CPUs, from x86-64 Debian. `./dev platforms` installs the tools."""

import asyncio
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from support import ROOT, build_library, build_program, run

import gradops

pytestmark = pytest.mark.platforms
TOOLS = ROOT / "build/tools"
CIBUILDWHEEL = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["cibuildwheel"]


def from_conda_forge(platform, *packages):
    """Unpacks packages for any platform, once, and returns their prefix."""
    import rattler  # noqa: PLC0415 - only this command installs it

    prefix = TOOLS / f"{platform}-{re.match('[a-z-]+', packages[0])[0]}"
    if not prefix.exists():
        system = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version("14"), rattler.BuildString("0")
            )
            for name in ("__osx", "__win")
        ] + rattler.VirtualPackage.detect()
        solved = rattler.solve(
            ["conda-forge"], packages, platforms=[platform, "noarch"], virtual_packages=system
        )
        asyncio.run(rattler.install(asyncio.run(solved), prefix, show_progress=False))
    return prefix


def pip(*arguments):
    run(sys.executable, "-m", "pip", *arguments)


def copy_of_the_source(folder):
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(ROOT / name, folder / name)
    return folder


def cross_wheel(platform, **env):
    """Builds a wheel, and returns the folder that it is unpacked in."""
    source, unpacked = copy_of_the_source(ROOT / "build" / platform), TOOLS / platform
    for stale in (source / "dist", unpacked):
        shutil.rmtree(stale, ignore_errors=True)
    option = f"-C--build-option=--plat-name={platform}"
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", option, cwd=source, env=env)
    (wheel,) = source.glob(f"dist/gradops-*-cp311-abi3-{platform}.whl")
    zipfile.ZipFile(wheel).extractall(unpacked)
    return unpacked


def test_the_workflow_passes_actionlint():
    run(from_conda_forge("linux-64", "actionlint") / "bin/actionlint", cwd=ROOT)


@pytest.mark.parametrize(
    ("platform", "machine", "wheels"),
    [
        ("linux", "x86_64", "manylinux_x86_64 musllinux_x86_64"),
        ("linux", "aarch64", "manylinux_aarch64 musllinux_aarch64"),
        ("windows", "AMD64", "win_amd64"),
        ("macos", "arm64", "macosx_arm64"),
    ],
)
def test_cibuildwheel_reads_its_settings(platform, machine, wheels):
    options = ["--print-build-identifiers", "--platform", platform, "--archs", machine]
    printed = run(sys.executable, "-m", "cibuildwheel", *options, cwd=ROOT)
    assert printed.split() == [f"cp311-{wheel}" for wheel in wheels.split()]


def test_free_threaded_python_is_refused():
    python = from_conda_forge("linux-64", "python-freethreading", "pip") / "bin/python"
    with pytest.raises(AssertionError, match="does not build for free-threaded Python"):
        run(python, "-m", "pip", "wheel", "--no-deps", copy_of_the_source(ROOT / "build/free"))


def test_an_editable_install(tmp_path):
    source, python = copy_of_the_source(tmp_path / "source"), tmp_path / "env/bin/python"
    run(sys.executable, "-m", "venv", tmp_path / "env")
    run(python, "-m", "pip", "install", "-e", source)
    printed = run(python, "-c", "import gradops; print(gradops.get_library_dir())", cwd=tmp_path)
    assert Path(printed.strip()) == source / "gradops"


def test_the_suite_with_clang(tmp_path):
    source = copy_of_the_source(ROOT / "build/clang")
    libomp = from_conda_forge("linux-64", "llvm-openmp") / "lib/libomp.so"
    shutil.copy(libomp, tmp_path / "libomp.so.5")  # Debian's has tracing, which allocates
    env = {
        "CC": "clang-19",
        "LD_LIBRARY_PATH": str(tmp_path),
        "PYTHONPATH": str(source),
        "OMP_WAIT_POLICY": "passive",
    }
    run(sys.executable, "setup.py", "build_ext", "--inplace", cwd=source, env=env)
    assert "libomp" in run("ldd", source / "gradops/libgradops.so")
    options = ["-q", "-m", "not platforms", "-n", "2", "--dist", "loadfile"]
    assert " passed" in run(
        sys.executable, "-m", "pytest", *options, cwd=source, env=env, limit=3000
    )


def test_neon_under_qemu(tmp_path):
    cc = "aarch64-linux-gnu-gcc"
    fuzz = build_program("fuzz.c", build_library("neon", CC=cc), tmp_path / "fuzz", cc=cc)
    printed = run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", fuzz, "neon", 500)
    assert printed == "500 problems on neon\n"


def libgomp_for_musl():
    """Debian has none, so it is built from GCC's source."""
    folder = TOOLS / "libgomp/musl"
    if not (folder / ".libs/libgomp.so").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (source,) = Path("/usr/src").glob("gcc-*/gcc-*.tar.xz")
        run(
            "tar",
            "xf",
            source,
            "--strip-components=1",
            "--exclude=gcc/testsuite",
            cwd=folder.parent,
        )
        options = "--disable-multilib --disable-static --disable-symvers --disable-werror"
        options += " --host=x86_64-linux-musl CC=musl-gcc FC=no"
        run("../libgomp/configure", *options.split(), cwd=folder)
        run("make", "-j2", "libgomp.la", cwd=folder)
    return [f"-I{folder}", f"-L{folder}/.libs", f"-Wl,-rpath,{folder}/.libs", f"-B{folder}"]


def test_musl(tmp_path):
    flags = libgomp_for_musl()
    library = build_library("musl", CC="musl-gcc", CFLAGS=flags[0], LDFLAGS=shlex.join(flags[1:]))
    assert "GLIBC" not in run("nm", "-D", library / "libgradops.so")
    fuzz, host = (
        build_program(f"{name}.c", library, tmp_path / name, "-fopenmp", *flags, cc="musl-gcc")
        for name in ("fuzz", "host")
    )
    for isa in gradops.info().available_isas:
        assert run(fuzz, isa, 1000, env={"GRADOPS_ISA": isa}) == f"1000 problems on {isa}\n"
    for check in ("no_allocation", "host_threads", "openmp_region", "failed_allocation"):
        run(host, check)


def debian_kernel():
    folder = TOOLS / "kernel"
    if not folder.exists():
        depends = run("apt-cache", "depends", "linux-image-cloud-amd64")
        folder.mkdir(parents=True)
        run("apt-get", "download", re.findall(r"Depends: (\S+)", depends)[0], cwd=folder)
        run("dpkg", "-x", *folder.glob("*.deb"), folder)
    return next(folder.glob("boot/vmlinuz*"))


def test_avx512_under_bochs(tmp_path):
    """Boots Linux on an emulated Skylake, with the fuzzer as its first and only program."""
    root, disc = tmp_path / "root", tmp_path / "disc"
    for folder in (root, disc):
        folder.mkdir()
    fuzz = build_program("fuzz.c", gradops.get_library_dir(), root / "init")
    run("cp", "--parents", "-L", *re.findall(r"(/\S+) \(", run("ldd", fuzz)), root)
    run("sh", "-c", f"find . | cpio -o -H newc > {disc}/initrd", cwd=root)
    shutil.copy(debian_kernel(), disc / "linux")
    for loader in ("ISOLINUX/isolinux.bin", "syslinux/modules/bios/ldlinux.c32"):
        shutil.copy(f"/usr/lib/{loader}", disc)
    # Bochs reports sizes for the compact register state that Linux refuses, and AVX with them.
    kernel = "console=ttyS0 quiet clearcpuid=xsaves,xsavec nopku panic=-1 reboot=triple"
    (disc / "isolinux.cfg").write_text(f"default linux initrd=initrd {kernel} -- avx512 400\n")
    boot = "-b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table"
    run("xorriso", "-as", "mkisofs", "-o", "disc.iso", *boot.split(), disc, cwd=tmp_path)
    (tmp_path / "bochsrc").write_text("""
        cpu: model=corei7_skylake_x, ips=200000000, reset_on_triple_fault=0
        megs: 512
        ata0-master: type=cdrom, path=disc.iso, status=inserted
        boot: cdrom
        com1: enabled=1, mode=file, dev=serial
        display_library: term
        sound: driver=dummy
        panic: action=fatal
        log: log
    """)
    (tmp_path / "commands").write_text("continue\nquit\n")
    subprocess.run(  # it wants a terminal, starts in its debugger, and ends when the guest does
        ["script", "-qc", "bochs -q -f bochsrc -rc commands", os.devnull],
        stdin=subprocess.DEVNULL,
        cwd=tmp_path,
        env={**os.environ, "TERM": "xterm"},
        capture_output=True,
        timeout=1500,
        check=False,
    )
    assert "kill init! exitcode=0x00000000" in (tmp_path / "serial").read_text(errors="replace")


@pytest.fixture(scope="module")
def windows():
    """A Python for Windows, the unpacked wheel, and a function that runs a program under Wine."""
    python = from_conda_forge("win-64", "python=3.11")
    wheel = cross_wheel(
        "win_amd64",
        CC="x86_64-w64-mingw32-gcc-posix",
        CFLAGS=f"-I{python}/include",
        LDFLAGS=f"-L{python}/libs",
    )
    settings = {
        "WINEPREFIX": str(TOOLS / "wine"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "ucrtbase=n,b;winedbg.exe=d",  # Wine's lacks what NumPy calls
        "WINEPATH": str(wheel / "gradops"),
    }
    yield (
        python,
        wheel,
        lambda *command, cwd=None, **env: run(
            "wine", *command, cwd=cwd, env=settings | env, stdin=subprocess.DEVNULL, limit=1500
        ),
    )
    subprocess.run(["wineserver", "-k"], env={**os.environ, **settings}, check=False)


def test_the_c_tests_under_wine(windows, tmp_path):
    _, wheel, wine = windows
    imported = run("x86_64-w64-mingw32-objdump", "-p", wheel / "gradops/gradops.dll")
    assert set(re.findall(r"DLL Name: (\S+)", imported)) == {"KERNEL32.dll", "msvcrt.dll"}
    fuzz, host = (
        build_program(
            f"{name}.c",
            wheel / "gradops",
            tmp_path / f"{name}.exe",
            "-fopenmp",
            "-static",
            cc="x86_64-w64-mingw32-gcc-posix",
        )
        for name in ("fuzz", "host")
    )
    for isa in gradops.info().available_isas:
        assert wine(fuzz, isa, 1000, GRADOPS_ISA=isa) == f"1000 problems on {isa}\n"
    for check in ("host_threads", "openmp_region"):
        wine(host, check)


def test_the_numpy_tests_under_wine(windows):
    python, wheel, wine = windows
    site = TOOLS / "windows-site"
    if not site.exists():
        target = ["--platform", "win_amd64", "--python-version", "3.11", "--only-binary", ":all:"]
        pip("install", "--target", site, *target, "colorama", *CIBUILDWHEEL["test-requires"])
    tests = CIBUILDWHEEL["test-command"].split()[1:]
    printed = wine(
        python / "python.exe",
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        *tests,
        cwd=ROOT,
        PYTHONSAFEPATH="1",
        PYTHONPATH=f"Z:{wheel};Z:{site}",
    )
    assert " passed" in printed


def symbols(binary, option):
    return set(run("llvm-nm-19", option, "--extern-only", "--format=just-symbols", binary).split())


def test_macos_links_and_finds_pytorch_s_openmp_first(tmp_path):
    prefix = from_conda_forge("osx-arm64", "llvm-openmp", "python=3.11")
    # As Homebrew's, this libomp goes by its full path.
    for folder in ("include", "lib"):
        (TOOLS / "libomp" / folder).mkdir(parents=True, exist_ok=True)
    shutil.copy(prefix / "include/omp.h", TOOLS / "libomp/include")
    libomp = shutil.copy(prefix / "lib/libomp.dylib", TOOLS / "libomp/lib")
    run("llvm-install-name-tool-19", "-id", libomp, libomp)
    package = (
        cross_wheel(
            "macosx_12_0_arm64",
            CC=f"{sys.executable} -m ziglang cc -target aarch64-macos.12.0",
            CFLAGS=f"-I{prefix}/include/python3.11",
            OPENMP_PREFIX=str(TOOLS / "libomp"),
            INSTALL_NAME_TOOL="llvm-install-name-tool-19",
        )
        / "gradops"
    )
    library, binding = package / "libgradops.dylib", package / "_core.abi3.so"

    def origins(binary):
        """Where each undefined symbol is bound. Nowhere means that it is looked up by name."""
        listed = run("llvm-nm-19", "--undefined-only", "-m", binary)
        return dict(re.findall(r"external (\S+)(?: \((.*)\))?", listed))

    assert set(origins(library).values()) == {"from libSystem", "from libomp"}
    assert set(origins(binding).values()) == {
        "from libSystem",
        "from libgradops",
        "",
    }
    looked_up = {name for name, origin in origins(binding).items() if not origin}
    assert looked_up <= symbols(prefix / "lib/libpython3.11.dylib", "--defined-only")

    commands = run("llvm-otool-19", "-l", library)
    assert "name @rpath/libomp.dylib" in commands
    assert re.findall(r" path (\S+)", commands)[0] == "@loader_path/../torch/lib"
    assert (package / "libomp.dylib").exists()
    for version in ("torch==2.9.*", "torch"):
        target = ["--platform", "macosx_14_0_arm64", "--only-binary", ":all:", "--no-deps"]
        pip("download", "--dest", tmp_path / version, *target, version)
        theirs = zipfile.ZipFile(*(tmp_path / version).iterdir()).extract(
            "torch/lib/libomp.dylib", tmp_path / version
        )
        needed = {name for name, origin in origins(library).items() if "libomp" in origin}
        assert needed <= symbols(theirs, "--defined-only")


@pytest.mark.skipif(
    gradops.info().available_isas[-1] != "avx2", reason="only where AVX2 is the best there is"
)
def test_the_avx512_source_compiled_for_avx2(tmp_path):
    fuzz = build_program("fuzz.c", build_library("wide", "--avx512-on-avx2"), tmp_path / "fuzz")
    assert run(fuzz, "avx512", 1500).endswith("on avx512\n")
