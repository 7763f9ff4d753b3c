"""`python -m gapgen`."""

import sys

from gapgen.cli import main

sys.exit(main())
