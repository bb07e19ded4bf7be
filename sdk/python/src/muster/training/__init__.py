"""Optional one-liners for use inside a job. Outside one they are harmless.

Only the standard library is imported here, and only by relative imports: agents carry this folder
to nodes that do not have the SDK.
"""

from ._job import announce_checkpoint, checkpoint_dir, dtype, precision, report, resume_from
from ._stop import should_stop

__all__ = [
    "announce_checkpoint",
    "checkpoint_dir",
    "dtype",
    "precision",
    "report",
    "resume_from",
    "should_stop",
]
