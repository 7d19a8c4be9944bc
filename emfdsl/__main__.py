import sys

from emfdsl.cli import main

sys.exit(main())
