"""Imports the modules that it is given, then runs each request from stdin in forks of itself.

So a test pays nothing to import torch. A request is a list of processes to run side by side.
"""

import atexit
import importlib
import json
import os
import signal
import sys
import traceback


def run(process):
    signal.alarm(process["timeout"])
    os.chdir(process["folder"])
    os.environ.update(process["env"])
    output = os.open(process["output"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(output, 1)
    os.dup2(output, 2)
    code = 0
    try:
        with open(process["script"]) as script:
            exec(compile(script.read(), script.name, "exec"), {"__name__": "__main__"})
    except SystemExit as error:
        code = 1 if isinstance(error.code, str) else error.code or 0
    except BaseException as error:
        sys.last_value = error
        traceback.print_exc()
        code = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(code)


for module in sys.argv[1:]:
    importlib.import_module(module)
for request in sys.stdin:
    children = [os.fork() or run(process) for process in json.loads(request)]
    codes = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
    print(json.dumps(codes), flush=True)
