"""Trained models outside their study, on a user's own data."""
