"""The model-written replies and the recipe of the reply screen's learned head."""
