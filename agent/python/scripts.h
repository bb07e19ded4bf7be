// The programs that a node's Python is given. They need Python 3.8 and its standard library only.
#pragma once

#include <string_view>

namespace muster {

// Goes before each of the others. Older Pythons can parse all of them, and so reach its message.
inline constexpr std::string_view kScriptPrelude = R"py(
import sys
if sys.version_info < (3, 8):
    sys.exit("it is Python %d.%d, and 3.8 or later is needed" % sys.version_info[:2])
sys.path[:] = [entry for entry in sys.path if entry]
import os
os.chdir("/")

def report(*cells):
    os.write(1, ("\nmuster\t" + "\t".join(cells) + "\n").encode("utf-8", "replace"))
)py";

// Reads the metadata itself, since importlib.metadata parses each package's whole description.
inline constexpr std::string_view kListingScript = R"py(
import importlib.util
import re

def read(path):
    try:
        with open(path, "rb") as file:
            return file.read(16384).decode("utf-8-sig", "replace")
    except OSError:
        return ""

def metadata_files(folder):
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return
    for name in names:
        path, lower = os.path.join(folder, name), name.lower()
        if name.startswith("~"):  # What an interrupted pip leaves behind.
            continue
        if lower.endswith(".dist-info"):
            yield os.path.join(path, "METADATA")
        elif lower.endswith("egg-info"):
            yield os.path.join(path, "PKG-INFO") if os.path.isdir(path) else path

def find(pattern, text):
    match = re.search(pattern, text, re.MULTILINE | re.IGNORECASE)
    return match.group(1) if match else ""

def report_torch():
    spec = importlib.util.find_spec("torch")
    if spec is None or not spec.origin:
        return
    folder = os.path.realpath(os.path.dirname(spec.origin))
    path = os.path.join(folder, "version.py")
    text = read(path)
    version, cuda, hip, rocm, xpu = (
        find("^" + name + r"""\s*(?::[^=\n]*)?=\s*['"]([\w.+!-]+)['"]""", text)
        for name in ("__version__", "cuda", "hip", "rocm", "xpu"))
    if not version:
        return
    if hip:  # The third part of HIP's version is a build number.
        backend, runtime = "rocm", rocm or ".".join(hip.split(".")[:2])
    elif cuda:
        backend, runtime = "cuda", cuda
    elif xpu or "+xpu" in version or os.path.exists(os.path.join(folder, "lib", "libtorch_xpu.so")):
        backend, runtime = "xpu", ""
    else:
        backend, runtime = "cpu", ""
    stamp = "%s %s %d" % (version, runtime, os.stat(path).st_mtime_ns)
    report("torch", version, backend, runtime, folder, stamp)

level = {"alpha": "a", "beta": "b", "candidate": "rc"}.get(sys.version_info[3])
serial = level + str(sys.version_info[4]) if level else ""
report("version", "%d.%d.%d" % sys.version_info[:3] + serial)
for folder in sys.path:
    for path in metadata_files(folder):
        text = read(path)
        name, version = (find("^" + key + r":[ \t]*(\S+)", text) for key in ("Name", "Version"))
        if name and version:
            report("package", name, version)
report_torch()
report("end")
)py";

// torch.cuda.get_arch_list() gives nothing without a visible GPU. ROCm builds answer here too.
inline constexpr std::string_view kKernelScript = R"py(
import torch
report("kernels", torch._C._cuda_getArchFlags() or "")
report("end")
)py";

}  // namespace muster
