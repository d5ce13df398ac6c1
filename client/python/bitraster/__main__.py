import sys

from bitraster._cli.main import main

sys.exit(main())
