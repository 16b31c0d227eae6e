"""`python -m gradops`: what is installed, or the flags for a C compiler."""

import argparse
import os
import shlex
import sys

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
        rpath = (
            ["-Xlinker", "-rpath", "-Xlinker", folder]
            if "," in folder
            else [f"-Wl,-rpath,{folder}"]
        )
        flags += [f"-L{folder}", *([] if os.name == "nt" else rpath), "-lgradops"]
    if flags:
        # The shell's $(...) keeps quotes, so they are only for a folder that it would split anyway.
        line = shlex.join(flags) if any(map(str.isspace, folder)) else " ".join(flags)
        sys.stdout.buffer.write(os.fsencode(line + "\n"))
        return
    for name, value in gradops.info()._asdict().items():
        print(f"{name}: {', '.join(value) if isinstance(value, tuple) else value}")


if __name__ == "__main__":
    main()
