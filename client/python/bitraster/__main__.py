import sys

from bitraster.cli import main

sys.exit(main())
