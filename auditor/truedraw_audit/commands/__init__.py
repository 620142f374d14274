"""The commands that users run, one package each. They share the pipeline and never import each other."""
