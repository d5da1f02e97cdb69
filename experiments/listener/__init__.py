"""The model-written dialogues and the recipe of the included generator."""
