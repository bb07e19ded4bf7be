// The programs that a node's Python is given. They need Python 3.8 and its standard library only.
#pragma once

#include <string_view>

namespace muster {

// Goes before each of the next two. Older Pythons can parse all of them, and so reach its message.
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
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(16384)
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

// Makes a virtual environment, in the folder given, that sees all packages of the Python under it.
// That one's programs, such as pip and torchrun, get twins that run in the new environment.
inline constexpr std::string_view kLayerScript = R"py(
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import importlib.util, os, re, shlex, site, sysconfig, venv

folder = sys.argv[1]
is_virtual = sys.prefix != sys.base_prefix
venv.create(folder, system_site_packages=not is_virtual, symlinks=True,
            with_pip=importlib.util.find_spec("pip") is None
            and importlib.util.find_spec("ensurepip") is not None)
if is_virtual:
    packages = os.path.join(folder, "lib", "python%d.%d" % sys.version_info[:2], "site-packages")
    with open(os.path.join(packages, "zz_muster_base.pth"), "w") as file:
        for entry in sys.path:
            if entry.endswith("-packages"):
                file.write("import site; site.addsitedir(%s)\n" % ascii(entry))

python = os.path.join(folder, "bin", "python")
sources = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable)]
if site.ENABLE_USER_SITE:
    sources.insert(0, os.path.join(site.getuserbase(), "bin"))
twins = {name: "-m pip" for name in ("pip", "pip3")}
for source in filter(os.path.isdir, sources):
    for name in os.listdir(source):
        try:
            with open(os.path.join(source, name), "rb") as file:
                if re.match(rb"#!(.*python|/bin/sh\n'''exec')", file.read(512)):
                    twins.setdefault(name, shlex.quote(os.path.join(source, name)))
        except OSError:
            pass
for name, target in twins.items():
    path = os.path.join(folder, "bin", name)
    if not os.path.lexists(path):
        with open(path, "w", errors="surrogateescape") as file:
            file.write('#!/bin/sh\nexec %s %s "$@"\n' % (shlex.quote(python), target))
        os.chmod(path, 0o755)
)py";

}  // namespace muster
