"""Neural posteriors of Omega_m and sigma_8, and what is measured on them."""
