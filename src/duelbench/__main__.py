import sys

from duelbench.cli import main

sys.exit(main())
