"""From plain settings and inputs to a fitted value. Nothing here sees an estimator."""
