"""`replaylake compare`: a grid of configs and seeds, each trained once and kept."""
