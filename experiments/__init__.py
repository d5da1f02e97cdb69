"""The code that makes the included model, the screens' classifiers and the starter corpus."""
