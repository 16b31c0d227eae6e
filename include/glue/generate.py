"""What the build derives: the headers for Cython, the entry points, and C without Python."""

import re
from pathlib import Path

LAYER = ["const gradops_conv_layer *layer"]
# Each rule has a sign that it is needed, the pattern that must then match, and its replacement.
REWRITES = [
    # Cython checks that each new memoryview has an owner, and ours always do. Those checks go, so
    # that any other line that can raise stops the build.
    (r"\.memview\)\) __PYX_ERR", r"if \(unlikely\(!\w+\.memview\)\) __PYX_ERR\(.*?\)", ""),
    ("Memoryview return value", r"PyErr_SetString\(.*Memoryview return value is not init.*", ""),
    ("__PYX_ERR", r"{ __PYX_MARK_ERR_POS\(f_index, lineno\) goto Ln_error; }", "CAN_RAISE(lineno)"),
    # Cython numbers the name of a fused function for each type, even if it is one C macro.
    (r"fuse_\w*BORROW", r"__pyx_fuse_\d+(BORROW_)", r"\1"),
    # Only tracebacks need the paths, and without them an object can be reused in any folder.
    ("filename_table", r"(__pyx_f\[\] = {)[^}]*", r"\g<1>0"),
]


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
    lines = ["from libc.stdint cimport int32_t, int64_t, uint16_t, uint64_t"]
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


def parameters_struct(function: str, leading: list[str]) -> str:
    """What an entry point passes for the parameters before its tensors."""
    if len(leading) == 1 and leading[0].endswith(" *desc"):
        return "desc"
    if leading == LAYER:
        return "layer"  # it starts with its own parameters
    if not all(re.fullmatch(r"int(32|64)_t \w+", parameter) for parameter in leading):
        raise ValueError(f"{function} starts with {leading}, expected a `desc` or only integers")
    # Plain integers travel as a struct that starts with its size.
    names = [parameter.split()[1] for parameter in leading]
    return f"(int64_t[]){{{', '.join([str(8 + 8 * len(names)), *names])}}}"


def entry_points() -> str:
    """Both phases of each operator in C. They hand their arguments to its row in pyx/api.pyx."""
    lines = ['#include "glue/private.h"']
    for _, function, parameters in functions(read("gradops.h")):
        if "const gradops_options *options" not in parameters:
            continue
        tensors = re.findall(r"const gradops_tensor \*(\w+)", " ".join(parameters))
        leading = parameters[: parameters.index(f"const gradops_tensor *{tensors[0]}")]
        operator = re.sub("^gradops_|_(workspace_size|run)$", "", function)
        phase = "1, workspace, &size" if "void *workspace" in parameters else "0, NULL, size"
        request = f'"{operator}", {parameters_struct(function, leading)}, tensors, {len(tensors)}'
        lines.append(
            f"gradops_status {function}({', '.join(parameters)}) {{\n"
            f"    const gradops_tensor *tensors[] = {{{', '.join(tensors)}}};\n"
            f"    Request request = {{{request}, options, {phase}}};\n"
            "    return gradops_private_call(&request, NULL);\n}"
        )
    return "\n".join(lines) + "\n"


def exports() -> list[str]:
    """The functions that the library shows."""
    text = re.sub(r"^static inline", "", read("gradops.h") + read("glue/private.h"), flags=re.M)
    return [name for _, name, _ in functions(text)] + ["gradops_private_operator"]  # of api.pxd


def engine_code(code: str) -> str:
    """Rewrites what Cython has made of a module. It fails if a rule no longer fits that output."""
    for sign, pattern, replacement in REWRITES:
        code, count = re.subn(pattern, replacement, code)
        if not count and re.search(sign, code):
            raise ValueError(f"Cython's output has {sign!r}, expected it to match {pattern!r}")
    return code
