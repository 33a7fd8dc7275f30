# How the public surface differs from released.json, other than by growing. Each key is a line that the check printed,
# without its last bracket. See docs/stability.md.

# Deliberate breaks, each with words from its upgrade step in CHANGELOG.md.
breaks:

# Changes that the check cannot judge, each with why nothing that worked stops working.
compatible:
