import sys

from ._cli import run_command

sys.exit(run_command())
