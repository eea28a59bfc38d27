"""Priced diagnoses, SQL and charts from Nsight Compute exports."""
