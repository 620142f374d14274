"""Statistics derived from aggregate states. Checks compare them with thresholds, and reports show them."""
