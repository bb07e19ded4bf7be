"""The build backend of the repository's root: setuptools, run in this folder.

So `pip install git+URL` needs no second copy of the metadata, and keeps out of the root's build/.
"""

import os

from setuptools.build_meta import *  # type: ignore[import-untyped]  # noqa: F403

# A frontend calls each hook in a process of its own, and gives it absolute paths.
os.chdir(os.path.dirname(os.path.abspath(__file__)))
