"""The sandbox handle that evals and agents use, built on a provider's few calls."""
