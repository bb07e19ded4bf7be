"""Which shell runs a command, which of its failures fail the job, and what its variables hold."""

import sys

import pytest

PYTHON = sys.executable
CRASH = f"{PYTHON} crash.py"
FINE = f"{PYTHON} -c pass"


def run(cluster, command, code=0, **fields):
    """The job's status and its output."""
    cluster.write("crash.py", "raise KeyError('label')\n")
    job_file = cluster.write("job.yaml", {"command": command, **fields})
    job = cluster.muster("submit", job_file).stdout.strip()
    return cluster.finish(job, code=code), cluster.logs(job)


def test_ordinary_lines_keep_working(one_node):
    one_node.write("settings.sh", 'export LR=0.5\nfalse\n[ -n "$UNSET" ] && export OTHER=1\n')
    lines = [
        "source ./settings.sh",
        "yes | head -1 && echo after the pipe",
        "first=$(yes | head -1) newest=$(ls -t none-* 2>/dev/null | head -1)",
        "if yes | grep -q y; then echo found; fi",
        "[ -f none ] && echo never",
        "count=0; ((count++)); env | grep NO_SUCH_NAME",
        f"{CRASH} || echo recovered",
        f"{CRASH} | tee log || true",
        f"if {CRASH}; then echo never; fi",
        f"for try in crash.py -V; do {PYTHON} $try && break; done",
        f"{CRASH}; code=$?; [ $code = 1 ]",
        "sleep 1000 & kill $!; wait $!",
        "mkdir folder && cd $_ && cd ..",
        f"set +e; {CRASH}; set -euo pipefail",
        'echo "end: $LR $first $count $code"',
    ]
    _, output = run(one_node, "\n".join(lines))
    assert "after the pipe\nfound\n" in output
    assert "recovered" in output
    assert output.endswith("end: 0.5 y 1 1\n")
    assert "never" not in output
    assert "muster:" not in output


def test_kill_reaches_a_job_only_once_it_can_no_longer_lose_the_signal(one_node):
    note = "$(read name </proc/$!/comm; echo $name >>names)"
    loop = f"for i in $(seq 100); do sleep 1000 & kill $! {note}; wait $!; done"
    _, output = run(one_node, f"{loop}; sort -u names")
    assert output.endswith("sleep\n")
    assert "bash" not in output


HIDING = [
    f"{CRASH} 2>&1 | tee log",
    f"{CRASH}\necho finished",
    f"{CRASH} && echo trained\necho finished",
    f"{CRASH} &> log; exit 0",
    f'{CRASH}; echo "code $?"',
    f"trap 'echo cleaned' EXIT; mkdir . || true; {CRASH} | tee log",
    f"for seed in 1 2; do {CRASH}; echo next; done 2>&1 | tee log",
    f"{CRASH} | tee log & {FINE} & wait",
    f"PROGRAM={PYTHON}; set -eux; $PROGRAM crash.py | cat",
    f"for try in 1 2; do {CRASH} && break; sleep 0; done",
    f"for try in 1 2; do {CRASH} && {{ echo ok; break; }}; done; echo end",
    f"for try in 1 2; do {CRASH} && exit 0; done; echo end",
    f"for try in 1 2; do {CRASH} | tee log && break; done",
    f"set -o pipefail; for try in 1 2; do {CRASH} | tee log && break; done; echo end",
    f"set -eu; for try in 1 2; do {CRASH} && break; done; exec true",
    f'{CRASH}\nrc=$?\necho "finished with $rc"',
]


@pytest.mark.parametrize(
    "form", ["line", "bash train.sh", "./train.sh", "cd . && ./train.sh", "sh -c"]
)
def test_a_crash_that_a_shell_would_hide_fails_the_job(one_node, form):
    for text in HIDING:
        one_node.write("train.sh", f"#!/bin/sh\n{text}\n").chmod(0o755)
        command = {"line": text, "sh -c": ["sh", "-c", text]}.get(form, form)
        job, _ = run(one_node, command, code=1)
        assert job["root_cause"]["message"] == "rank 0 raised KeyError: 'label'", text


UNTRAINED = {
    f"cd nowhere && {FINE}\necho finished": 1,
    f"cd . && source venv/bin/activate && {FINE}\necho done": 1,
    f"cd . &&\n  mkdir . &&\n  {FINE} | tee log\necho done": 1,
    f"cd nowhere && {{\n  echo start\n  {FINE}\n}}\necho done": 1,
    f"conda() {{ return 3; }}\nconda activate none && {FINE}\necho done": 3,
    "source venv/bin/activate && no-launcher train.py; echo done": 1,
    "no-launcher train.py 2>&1 | tee log": 127,
    "pythn train.py; echo done": 127,
    "no-launcher --config=run.yaml & wait": 127,
    "touch plain; $PWD/plain train.py; echo done": 126,
    f"seq 2 | xargs -I{{}} {CRASH}; echo done": 123,
    f"seq 2 | xargs -P 2 -I % {CRASH} %; echo done": 123,
    f"parallel() {{ return 2; }}; parallel -j 2 {CRASH} ::: 1 2 | cat; echo done": 2,
    f"{PYTHON} -c 'while True: print(1)' | head -2; echo done": 1,
    "cp $(type -P yes) train; ./train | head -2; echo done": 141,
}

HANDLED = [
    f"[ -f none ] && {CRASH}; grep -q x /dev/null && {CRASH}; echo end",
    f"command -v none && {CRASH}\nEVAL=false; $EVAL && {CRASH}\necho end",
    f"is_last() {{ return 1; }}; is_last && {CRASH}; echo end",
    f"cd nowhere && {CRASH} || echo skipped; if cd nowhere && {CRASH}; then :; fi",
    f"cd nowhere && echo moved; cd . && {FINE}; echo end",
    f"for try in crash.py -V; do {PYTHON} $try && echo ok && break; sleep 0; done",
    f'for try in crash.py -V; do {PYTHON} "${{try}}" $(echo) && break; done',
    f"{CRASH} && exit 0; {FINE}; echo end",
    f"echo 'A=1; [ -f none ] && B=1; C=1' > env; [ -f none ] && :; . ./env && {FINE}; echo end",
    f"conda() {{ [ -f none ] && :; :; }}; [ -f none ] && :; conda activate && {FINE}; echo end",
    f"set -eux; for try in crash.py -V; do {PYTHON} $try && break; done; echo end",
    f'{CRASH}; rc=$?; echo "$rc"; if ((rc != 0)); then echo handled; fi',
    f'set -u; {CRASH} | cat; rc=${{PIPESTATUS[0]}}; case "$rc" in 1) echo handled ;; esac',
]


@pytest.mark.parametrize("is_script", [False, True])
def test_training_that_was_skipped_missing_or_cut_off_fails_the_job(one_node, is_script):
    for text, code in UNTRAINED.items():
        one_node.write("train.sh", text + "\n")
        run(one_node, "bash train.sh" if is_script else text, code=code)


@pytest.mark.parametrize("is_script", [False, True])
def test_a_test_or_a_failure_that_is_dealt_with_does_not(one_node, is_script):
    for text in HANDLED:
        one_node.write("train.sh", text + "\n")
        assert "muster:" not in run(one_node, "bash train.sh" if is_script else text)[1], text


def test_a_script_may_lack_a_tool_that_does_not_train(one_node):
    tools = "no-smi > gpus.json\nconda activate none\necho none | xargs -I {} ls {}.py\n"
    one_node.write("train.sh", f"{tools}{FINE}\n")
    run(one_node, "bash train.sh")


def test_a_command_stops_at_a_failure_and_names_it(one_node):
    job, output = run(one_node, "sh -c 'exit 7' | cat\necho never", code=7)
    assert job["root_cause"]["message"] == "rank 0 exited with code 7 from `sh -c 'exit 7'`"
    assert "never" not in output
    run(one_node, "cd nowhere\necho never", code=1)


def test_a_script_of_the_users_runs_on_as_it_does_at_home(one_node):
    one_node.write("train.sh", f"module load cuda\nmkdir .\n{FINE}\necho trained\n")
    assert run(one_node, "bash train.sh")[1].endswith("trained\n")
    one_node.write("train.sh", f"{CRASH}\necho cleaned up\n")
    assert run(one_node, "bash train.sh", code=1)[1].endswith("cleaned up\n")


def test_a_shebang_is_honoured(one_node):
    one_node.write("model.py", "SIZE = 12\n")
    script = "#!/usr/bin/env python3\nimport model\nprint(model.SIZE)\n"
    assert run(one_node, script)[1] == "12\n"
    run(one_node, f"#!/usr/bin/env bash\n{CRASH} | tee log", code=1)
    run(one_node, f"#!/bin/sh\n{CRASH}\necho finished", code=1)
    assert "/no/shell" in run(one_node, "#!/no/shell\ntrue", code=127)[1]


def test_setup_follows_the_same_rules_and_waits_for_nobody(one_node):
    one_node.write("job.yaml", {"command": "true", "setup": "[[ -d . ]]\nyes | head -1"})
    assert "another job" not in one_node.muster("run", "job.yaml").stderr
    job, _ = run(one_node, "true", setup=f"{CRASH} | tee log", code=1)
    assert "`setup` exited with code 1" in job["root_cause"]["message"]


def test_the_jobs_own_bash_env_is_still_read(one_node):
    one_node.write("profile.sh", "GREETING=hello\n")
    assert run(one_node, "echo $GREETING", env={"BASH_ENV": "profile.sh"})[1] == "hello\n"


def test_env_names_other_variables(one_node):
    one_node.write("tools/show", '#!/bin/sh\nprintenv "$@"\n').chmod(0o755)
    env = {"PATH": "tools:$PATH", "LOG": "$RUN/${RANK}.log", "RUN": "a$$b$NOTHING"}
    job, _ = run(one_node, "show LOG", env=env, resources={"procs": 2})
    assert one_node.logs(job["id"], "--rank", 1) == "a$b$NOTHING/1.log\n"


def test_env_cannot_grow_without_bound(one_node):
    env = {"V0": "x" * 100, **{f"V{i + 1}": f"$V{i}$V{i}" for i in range(60)}}
    job, _ = run(one_node, "true", env=env, code=126)
    assert "cannot expand env.V" in job["root_cause"]["message"]
