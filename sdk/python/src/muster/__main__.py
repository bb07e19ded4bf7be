"""`python -m muster`, for machines that do not have the `muster` program."""

import os
import signal
import sys

if __name__ == "__main__":
    # gRPC would log each failed connection, which the command's own error already reports.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    from ._cli.commands import main

    code = main(sys.argv[1:])
    # All output is written by now, and threads that wait on a terminal or a call hold nothing up.
    os._exit(code)
