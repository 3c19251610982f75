"""`python -m lingsched`."""

import sys

from lingsched.cli import main

if __name__ == "__main__":
    sys.exit(main())
