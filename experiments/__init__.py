"""Our experiments on public data, which `make experiments` runs. docs/results.md reports them."""
