"""Lightning callbacks for queries, the solver, evaluation, plots and safe stopping."""
