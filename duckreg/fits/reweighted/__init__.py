"""Logistic and Poisson models, by Newton steps that are weighted least-squares problems."""
