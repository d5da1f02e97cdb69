"""A saved decoder in the formats of Transformers, PEFT and llama.cpp."""
