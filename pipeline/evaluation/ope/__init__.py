"""Off-policy evaluation: estimating a policy's value from logged episodes alone."""
