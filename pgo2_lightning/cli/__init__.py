"""The verbs of the pgo2 command: parsing and printing only."""
