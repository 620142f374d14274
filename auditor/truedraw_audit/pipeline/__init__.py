"""From the options and sources of a command to a joined log that is ready for evaluation."""
