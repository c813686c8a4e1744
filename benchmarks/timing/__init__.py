"""The parts of `speed.py`. Each names its `CASES`: functions of a folder and a round."""
