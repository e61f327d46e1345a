"""`--model hf:ID`: a network, its preprocessing and its labels from the Hugging Face hub."""
