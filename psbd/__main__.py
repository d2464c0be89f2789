import sys

from psbd.cli import main

sys.exit(main())
