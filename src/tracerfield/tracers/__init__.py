"""Galaxy and 21 cm maps from catalogues, and the stand-in that makes such catalogues."""
