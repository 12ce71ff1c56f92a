"""Times raymr beside its peers on seeded data. Run `python -m benchmarks --help`."""
