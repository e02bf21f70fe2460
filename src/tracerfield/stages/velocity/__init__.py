"""The stages of the velocity study."""
