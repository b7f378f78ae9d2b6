"""The suites that skills carry in their `evals/` folder, as evals."""
