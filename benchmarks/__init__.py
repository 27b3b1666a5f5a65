"""Side-by-side benchmarks of gpost and its peers. See README.md in this folder."""
