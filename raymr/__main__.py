"""`python -m raymr` is the `raymr` command."""

import sys

from raymr.cli import main

if __name__ == "__main__":
    sys.exit(main())
