import sys

from pgo2_lightning.cli.main import main

sys.exit(main())
