"""Builds the fuzz targets with libFuzzer, ASan and UBSan, and runs each for a while.

Only a target's own parsers are instrumented; the rest comes from the libraries of BUILD_TREE, which
must be up to date. An input that fails is kept, and the command that replays it is printed.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
YAML = ["common/config/document.cc", "common/config/yaml.cc", "common/text/*.cc"]
JSON = ["common/training/json.cc", "common/training/fields.cc"]
# Each has NAME.cc here, and seeds/NAME.txt, in which lines of `%%` separate the inputs.
TARGETS = {
    "units": ["common/text/*.cc"],
    "ignore": ["common/files/workdir/ignore.cc", "common/text/*.cc"],
    "events": ["common/jobs/events.cc"],
    "supervisor": ["agent/supervisor/protocol.cc"],
    "root_cause": [
        "agent/diagnosis/known_errors.cc",
        "agent/diagnosis/error_parser.cc",
        "agent/diagnosis/line_prefixes.cc",
        "agent/diagnosis/output_tail.cc",
        "agent/diagnosis/root_cause.cc",
    ],
    "requirements": ["common/requirements/*.cc"],
    "job_file": [*YAML, "coordinator/core/spec/*.cc", "common/requirements/*.cc"],
    "trace": [
        "coordinator/scheduler/simulator/trace.cc",
        "common/text/*.cc",
    ],
    "fleet_file": [
        *YAML,
        "common/devices/inventory.cc",
        "coordinator/scheduler/simulator/fleet_file.cc",
        "coordinator/scheduler/simulator/machine_list.cc",
        "coordinator/scheduler/placement/described_node.cc",
        "coordinator/scheduler/sharing/policy.cc",
    ],
    "model_config": [*JSON, "common/training/model_config.cc", "trainer/models/*.cc"],
    "chat_template": [*JSON, "trainer/data/chat/*.cc", "trainer/data/tokenizer/unicode.cc"],
    "tokenizer": [*JSON, "trainer/data/tokenizer/*.cc"],
    "dataset": [*JSON, "common/text/csv.cc", "trainer/data/dataset/*.cc"],
    "capture": [
        "agent/hardware/discovery/capture.cc",
        "agent/hardware/discovery/gpu.cc",
        "agent/hardware/discovery/formats/*.cc",
    ],
}
LIBRARIES = (
    "archive crypto curl gpr grpc grpc++ icuuc pcre2-8 protobuf pugixml re2 utf8proc yaml-cpp"
)
SANITIZERS = "address,undefined,float-cast-overflow"
# Libraries that were built without ASan do not mark the unused ends of containers.
OPTIONS = {"ASAN_OPTIONS": "detect_container_overflow=0", "UBSAN_OPTIONS": "print_stacktrace=1"}


def sources_of(target: str) -> list[Path]:
    found = []
    for pattern in TARGETS[target]:
        found += sorted(ROOT.glob(pattern)) or sys.exit(f"error: no file matches {pattern}")
    return [HERE / f"{target}.cc", *found]


def write_ninja_file(tree: Path, folder: Path) -> None:
    toolchain = Path(os.environ["CONDA_PREFIX"])
    triple = subprocess.check_output(["g++", "-dumpmachine"], text=True).strip()
    # Unlike conda's GCC, Clang does not look in the environment by itself.
    clang = ["clang-22", "--driver-mode=g++", f"--target={triple}", f"--gcc-toolchain={toolchain}"]
    clang += [f"--sysroot={toolchain / triple / 'sysroot'}", "-fno-sanitize-recover=all"]
    compiler = [*clang, f"-fsanitize=fuzzer-no-link,{SANITIZERS}", "-std=c++20", "-w", "-O1"]
    compiler += ["-gline-tables-only", "-D_GLIBCXX_ASSERTIONS", f"-I{ROOT}"]
    compiler += [f"-I{tree / 'proto/generated'}", f"-idirafter{toolchain / 'include'}"]
    # These keep the names and layouts that the libraries have.
    compiler += ["-fclang-abi-compat=17", "-DNDEBUG", "-DNDEBUG_SANITIZER", "-DPROTOBUF_USE_DLLS"]
    linker = [*clang, f"-fsanitize=fuzzer,{SANITIZERS}", "-fuse-ld=mold", "-Wl,--as-needed"]
    linker += [f"-L{toolchain / 'lib'}", f"-Wl,-rpath,{toolchain / 'lib'}"]
    archives = sorted(path for path in tree.glob("**/libmuster_*.a") if folder not in path.parents)
    libraries = [str(path) for path in toolchain.glob("lib/libabsl_*.so")]
    libraries += [f"-l{name}" for name in LIBRARIES.split()]
    lines = [
        f"rule compile\n  command = {shlex.join(compiler)} -MD -MF $out.d -c $in -o $out",
        "  depfile = $out.d\n  deps = gcc\n  description = $out",
        f"rule link\n  command = {shlex.join(linker)} $in {shlex.join(libraries)} -o $out",
        "  description = $out",
        # An archive's unity objects hold the instrumented sources too. They must go on calling
        # their own copies, since GCC relies on the registers that those leave alone.
        f"rule list\n  command = {triple}-nm -gP $in | awk '$$2 ~ /^[TDBR]$$/ {{print $$1}}' >$out",
        f"rule hide\n  command = {triple}-objcopy --localize-symbols=$symbols $in $out",
    ]

    def relative(path: Path) -> str:
        return os.path.relpath(path, folder).replace(" ", "$ ")

    objects = {
        source: f"objects/{source.relative_to(ROOT)}.o"
        for target in TARGETS
        for source in sources_of(target)
    }
    lines += [f"build {made}: compile {relative(source)}" for source, made in objects.items()]
    for target in TARGETS:
        own = " ".join(objects[source] for source in sources_of(target))
        symbols = f"{target}.symbols"
        copies = {f"archives/{target}/{path.name}": relative(path) for path in archives}
        lines.append(f"build {symbols}: list {own}")
        for copy, archive in copies.items():
            lines.append(f"build {copy}: hide {archive} | {symbols}\n  symbols = {symbols}")
        lines.append(f"build {target}: link {own} {' '.join(copies)}")
    (folder / "build.ninja").write_text("\n".join(lines) + "\n")


def write_inputs(target: str, corpus: Path, dictionary: Path) -> None:
    corpus.mkdir(parents=True, exist_ok=True)
    seeds = (HERE / "seeds" / f"{target}.txt").read_bytes().removesuffix(b"\n").split(b"\n%%\n")
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    # A parser's keywords are among the short texts in its source.
    source = "".join(path.read_text() for path in sources_of(target))
    words = set(re.findall(r'(?<!#include )"[!#-\[\]-~]{2,24}"', source))
    dictionary.write_text("\n".join(['"---"', *sorted(words)]) + "\n")


def run(target: str, folder: Path, seconds: int) -> bool:
    corpus, dictionary = folder / "corpus" / target, folder / f"{target}.dict"
    write_inputs(target, corpus, dictionary)
    command = [folder / target, corpus, f"-dict={dictionary}", f"-max_total_time={seconds}"]
    command += ["-max_len=4096", "-timeout=20", f"-artifact_prefix={folder}/{target}-"]
    result = subprocess.run(
        command, env={**OPTIONS, **os.environ}, capture_output=True, check=False
    )
    log = result.stderr.decode(errors="replace")
    if done := result.returncode == 0 and re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", log):
        print(f"{target}: {done[1]} inputs reached {done[2]} edges", flush=True)
        return True
    print(*[line for line in log.splitlines() if not line.startswith("#")][-60:], sep="\n")
    kept = re.findall(r"Test unit written to (.*)", log)
    options = " ".join(f"{name}={value}" for name, value in OPTIONS.items())
    print(f"{target}: FAILED; to see it again: {options} {folder / target}", *kept, flush=True)
    return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path, metavar="BUILD_TREE")
    parser.add_argument("targets", nargs="*", help=f"from: {', '.join(TARGETS)} (default: all)")
    parser.add_argument("--seconds", type=int, default=30, help="for each target (default: 30)")
    parser.add_argument("--jobs", type=int, default=1, help="at once (default: 1)")
    arguments = parser.parse_args()
    targets = arguments.targets or list(TARGETS)
    if unknown := set(targets) - set(TARGETS):
        parser.error(f"there is no target {min(unknown)}; choose from: {', '.join(TARGETS)}")
    if arguments.seconds < 1 or arguments.jobs < 1:
        parser.error("--seconds and --jobs must be at least 1")
    tree = arguments.tree.resolve()
    folder = tree / "fuzz"
    folder.mkdir(exist_ok=True)
    write_ninja_file(tree, folder)
    if subprocess.call(["ninja", "-C", folder, f"-j{arguments.jobs}", *targets]) != 0:
        return 1
    with ThreadPoolExecutor(arguments.jobs) as pool:
        verdicts = list(pool.map(lambda target: run(target, folder, arguments.seconds), targets))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
