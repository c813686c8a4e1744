# The method as printed, with none of the remedies. Compare it with a default run of the same seed.
algo: pgo2_paper
