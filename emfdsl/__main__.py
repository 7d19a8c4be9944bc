import sys

from emfdsl.cli import program

sys.exit(program())
