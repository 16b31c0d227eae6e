"""`python -m gradops`: what is installed, or the flags for a C compiler."""

import argparse
import shlex

import gradops


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m gradops", description="Print the version, instruction sets and threads."
    )
    parser.add_argument(
        "--cflags", action="store_true", help="print the C compiler's flags instead"
    )
    parser.add_argument("--libs", action="store_true", help="print the linker's flags instead")
    arguments = parser.parse_args()

    folder = gradops.get_library_dir()
    flags = [f"-I{gradops.get_include()}"] if arguments.cflags else []
    if arguments.libs:
        flags += [f"-L{folder}", f"-Wl,-rpath,{folder}", "-lgradops"]
    if flags:
        print(shlex.join(flags))
        return
    for name, value in gradops.info()._asdict().items():
        print(f"{name}: {', '.join(value) if isinstance(value, tuple) else value}")


if __name__ == "__main__":
    main()
