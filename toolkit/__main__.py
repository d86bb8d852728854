import sys

from toolkit.cli.main import program

sys.exit(program())
