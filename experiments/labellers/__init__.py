"""The model-written pairs and the recipe of the included labellers."""
