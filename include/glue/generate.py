"""What the build derives: the headers for Cython, the entry points, and C without Python."""

import re
from pathlib import Path


def read(header: str) -> str:
    return re.sub(r"/\*.*?\*/", "", Path("include", header).read_text(), flags=re.DOTALL)


def functions(text: str) -> list[tuple[str, str, list[str]]]:
    """Each function's result, name and parameters."""
    pattern = r"^(?:static inline )?(\w[\w *]*?)\s*\b(\w+)\(([^;{()]*)\)"
    return [
        (result, name, [" ".join(part.split()) for part in parameters.split(",")])
        for result, name, parameters in re.findall(pattern, text, re.MULTILINE)
    ]


def members(body: str) -> list[str]:
    """A struct's fields, one to a line."""
    lines = []
    for field in re.findall(r"\w[^;]*(?=;)", " ".join(body.split())):
        kind, names = re.findall(r"((?:const )?\w+) (.*)", field)[0]
        lines += (
            [f"{field} noexcept nogil"]
            if "(" in field
            else [f"{kind} {name}" for name in names.split(", ")]
        )
    return lines


def declarations(*headers: str) -> str:
    """Headers as a Cython .pxd file."""
    lines = ["from libc.stdint cimport int32_t, int64_t, uint64_t"]
    for header in headers:
        text = read(header)
        body = [f"const char *{name}" for name in re.findall(r'#define (\w+) "', text)]
        enums = " ".join(re.findall(r"^enum {.*", text, re.MULTILINE))
        numbers = re.findall(r"#define (\w+) \d", text) + re.findall(r"(\w+) =", enums)
        body += [f"enum: {name}" for name in dict.fromkeys(numbers)]
        for kind, inside, name in re.findall(r"typedef (\w+) \w* ?{(.*?)} (\w+);", text, re.DOTALL):
            fields = re.findall(r"(\w+) =", inside) if kind == "enum" else members(inside)
            body += [f"ctypedef {kind} {name}:", *(f"    {field}" for field in fields)]
        body += [
            f"ctypedef struct {name}" for name in re.findall(r"typedef struct \w+ (\w+);", text)
        ]
        body += re.findall(r"^extern (\w.*);", text, re.MULTILINE)
        body += [f"{result} {name}({', '.join(given)})" for result, name, given in functions(text)]
        lines += [f'cdef extern from "{header}" nogil:', *(f"    {line}" for line in body)]
    return "\n".join(lines).replace("(void)", "()").replace("* ", "*") + "\n"


def entry_points() -> str:
    """Both phases of each operator in C. They hand their arguments to its row in pyx/api.pyx."""
    lines = ['#include "glue/private.h"']
    for _, function, parameters in functions(read("gradops.h")):
        if "const gradops_options *options" not in parameters or "_layer_" in function:
            continue  # pyx/conv/handle.pyx has a prepared layer's
        names = [re.findall(r"\w+", parameter)[-1] for parameter in parameters]
        tensors = [name for name in names if f"const gradops_tensor *{name}" in parameters]
        leading = names[: names.index(tensors[0])]
        if leading != ["desc"]:  # plain integers travel as a struct that starts with its size
            leading = [f"(int64_t[]){{{', '.join([str(8 + 8 * len(leading)), *leading])}}}"]
        operator = function.removeprefix("gradops_").removesuffix("_workspace_size")
        phase, rest = ("run", "workspace, size") if "workspace" in names else ("size", "size")
        request = f'"{operator}", {leading[0]}, tensors, {len(tensors)}, options'
        lines.append(
            f"gradops_status {function}({', '.join(parameters)}) {{\n"
            f"    const gradops_tensor *tensors[] = {{{', '.join(tensors)}}};\n"
            f"    Request request = {{{request}}};\n"
            f"    return gradops_private_{phase}(&request, NULL, {rest});\n}}"
        )
    return "\n".join(lines) + "\n"


def exports() -> list[str]:
    """The functions that the library shows."""
    text = re.sub(r"^static inline", "", read("gradops.h") + read("glue/private.h"), flags=re.M)
    return [name for _, name, _ in functions(text)] + ["gradops_private_operator"]  # of api.pxd


def with_plain_loops(code: str) -> str:
    """LLVM's runtime would run a dynamic loop by stealing, and allocate a lock for each thread."""
    return code.replace("schedule(dynamic", "schedule(monotonic:dynamic")


def without_exceptions(code: str) -> str:
    """Cython checks that each new memoryview has an owner, and ours always do. Those checks go,
    so that any other line that can raise stops the build."""
    code = re.sub(r"if \(unlikely\(!\w+\.memview\)\) __PYX_ERR\(.*?\)", "", code)
    code = re.sub(r"PyErr_SetString\(.*Memoryview return value is not initialized.*", "", code)
    return code.replace(
        "{ __PYX_MARK_ERR_POS(f_index, lineno) goto Ln_error; }", "CAN_RAISE(lineno)"
    )
